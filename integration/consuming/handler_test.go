package consuming_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func swallowing(statement string) dedupe.Handler {
	return func(ctx context.Context, tx pgx.Tx, _ *kgo.Record) error {
		_, _ = tx.Exec(ctx, statement)
		return nil
	}
}

// Each partition but the last has a record that goes wrong in its own way.
func TestABadRecordBlocksOnlyItsOwnPartition(t *testing.T) {
	faults := []struct {
		says string
		do   dedupe.Handler
	}{
		{"plain error", func(context.Context, pgx.Tx, *kgo.Record) error { return errors.New("plain error") }},
		{"the handler panicked: boom", func(context.Context, pgx.Tx, *kgo.Record) error { panic("boom") }},
		{"after a statement failed", swallowing(`SELECT 1/0`)},
		{"must not commit", func(ctx context.Context, tx pgx.Tx, _ *kgo.Record) error {
			_ = tx.Commit(ctx)
			return nil
		}},
		{"must not commit", func(ctx context.Context, tx pgx.Tx, _ *kgo.Record) error {
			_ = tx.Rollback(ctx)
			return nil
		}},
		{"must not commit", swallowing(`COMMIT`)},
		{"must not commit", swallowing(`ROLLBACK`)},
		{"dedupe_guard", swallowing(`ROLLBACK; BEGIN`)},
		{"left rows", func(ctx context.Context, tx pgx.Tx, _ *kgo.Record) error {
			_, err := tx.Query(ctx, `SELECT generate_series(1, 10)`)
			return err
		}},
		{"deferred_pkey", swallowing(`INSERT INTO deferred VALUES (1), (1)`)},
		{"terminating connection", func(ctx context.Context, tx pgx.Tx, _ *kgo.Record) error {
			_, err := tx.Exec(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
			return dedupe.Permanent(err) // The database's fault, so not believed.
		}},
		{"scribbled", func(_ context.Context, _ pgx.Tx, rec *kgo.Record) error {
			rec.Key[0], rec.Offset, rec.Headers[0].Value = 'x', 0, nil
			return errors.New("scribbled")
		}},
	}
	const each, badOffset = 20, 10
	b := newBed(t, len(faults)+1)
	b.cfg.MaxBackoff = time.Second
	b.db.Exec(`CREATE TABLE deferred (id integer PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)`)
	b.send(b.records(0, each*b.partitions)...)

	var cured atomic.Bool
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if err := apply(ctx, tx, rec); err != nil || cured.Load() || rec.Offset != badOffset || int(rec.Partition) == len(faults) {
			return err
		}
		return faults[rec.Partition].do(ctx, tx, rec)
	})
	for partition, fault := range faults {
		rig.Eventually(t, fmt.Sprintf("partition %d to retry after %q", partition, fault.says), func() (seen bool) {
			m.locked(func() {
				for _, f := range m.failures {
					seen = seen || f.Attempt >= 2 && f.Record != nil && int(f.Record.Partition) == partition &&
						f.Record.Offset == badOffset && strings.Contains(f.Err.Error(), fault.says)
				}
			})
			return seen
		})
	}
	m.awaitCounts(dedupe.Commit{Handled: badOffset*len(faults) + each})
	require.Equal(t, badOffset*len(faults)+each, b.effects())
	require.Equal(t, b.effects(), b.storedOffsets())
	m.awaitLag(0, each-badOffset)

	cured.Store(true)
	b.requireOnce(each * b.partitions)
}

func TestAHandlerThatHangsTimesOutAndMaySurviveErrorsInASavepoint(t *testing.T) {
	b := newBed(t, 1)
	b.cfg.Timeout = 500 * time.Millisecond
	b.send(b.records(0, 3)...)
	var hung atomic.Bool
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) == 1 && !hung.Swap(true) {
			_, err := tx.Exec(ctx, `SELECT pg_sleep(3600)`)
			return err
		}
		_ = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT 1/0`)
			return err
		})
		return apply(ctx, tx, rec)
	})
	require.ErrorIs(t, m.awaitFailure("deadline", 1).Err, context.DeadlineExceeded)
	b.requireOnce(3)
}

func TestASlowBatchIsCutShortAndKeepsNoClaimsItDidNotUse(t *testing.T) {
	b := newBed(t, 1)
	b.send(append(b.records(0, 50), b.records(0, 50)...)...)
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) == 5 {
			time.Sleep(600 * time.Millisecond)
		}
		return apply(ctx, tx, rec)
	})
	b.requireOnce(50)
	m.awaitCounts(dedupe.Commit{Handled: 50, Duplicates: 50})
	require.Equal(t, 2, b.db.Int(`SELECT count(DISTINCT xmin::text) FROM effects WHERE n IN (5, 6)`))
}

func TestBatchesThatDeadlockGetThrough(t *testing.T) {
	b := newBed(t, 2)
	b.db.Exec(`CREATE TABLE hot (id integer PRIMARY KEY, hits integer NOT NULL); INSERT INTO hot VALUES (0, 0), (1, 0)`)
	b.send(b.records(0, 200)...)

	// Each partition takes one row, waits until the other has its own, and then wants that.
	holding := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
	var met [2]sync.Once
	var conflicts atomic.Int64
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		rows := []int64{(int64(rec.Partition) + rec.Offset) % 2}
		if rec.Offset == 0 {
			rows = append(rows, 1-rows[0])
		}
		for _, row := range rows {
			if _, err := tx.Exec(ctx, `UPDATE hot SET hits = hits + 1 WHERE id = $1`, row); err != nil {
				if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && (pgErr.Code == "55P03" || pgErr.Code == "40P01") {
					conflicts.Add(1)
				}
				return dedupe.Permanent(err) // A careless handler; the conflict is not the record's fault.
			}
			met[rec.Partition].Do(func() {
				close(holding[rec.Partition])
				select {
				case <-holding[1-rec.Partition]:
				case <-ctx.Done():
				}
			})
		}
		return apply(ctx, tx, rec)
	})
	b.requireOnce(200)
	m.awaitCounts(dedupe.Commit{Handled: 200})
	require.Positive(t, conflicts.Load())
	require.Equal(t, 202, b.db.Int(`SELECT sum(hits) FROM hot`))
}

func TestASerializableDatabaseStaysSerializable(t *testing.T) {
	b := newBed(t, 3)
	b.usePool(b.db.URL, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable" })
	b.db.Exec(`CREATE TABLE total (id integer PRIMARY KEY, n integer NOT NULL); INSERT INTO total VALUES (1, 0)`)
	b.send(b.records(0, 300)...)
	b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		var n int // A weaker level would lose updates.
		if err := tx.QueryRow(ctx, `SELECT n FROM total`).Scan(&n); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE total SET n = $1`, n+1); err != nil {
			return err
		}
		return apply(ctx, tx, rec)
	})
	b.requireOnce(300)
	require.Equal(t, 300, b.db.Int(`SELECT n FROM total`))
}

// fetchCounter counts the records of partition 0 that the client hands over.
type fetchCounter struct{ records atomic.Int64 }

func (c *fetchCounter) OnFetchRecordUnbuffered(rec *kgo.Record, polled bool) {
	if polled && rec.Partition == 0 {
		c.records.Add(1)
	}
}

func TestABlockedPartitionStopsFetching(t *testing.T) {
	const backlog = 400 // of 50 KB each
	b := newBed(t, 2)
	var fetched fetchCounter
	b.cfg.KafkaOptions = []kgo.Opt{kgo.WithHooks(&fetched)}
	b.producer = b.newProducer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	var large []*kgo.Record
	for n := range backlog {
		large = append(large, b.record(2*n))
		large[n].Value = make([]byte, 50_000)
	}
	b.send(large...)

	var cured atomic.Bool
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if rec.Partition == 0 && !cured.Load() {
			return errors.New("blocked")
		}
		return apply(ctx, tx, rec)
	})
	// Each of these takes a fetch, which would bring a megabyte of the backlog too.
	for n := range 20 {
		b.send(b.record(2*n + 1))
		m.awaitCounts(dedupe.Commit{Handled: n + 1})
	}
	require.Less(t, int(fetched.records.Load()), backlog/3)

	cured.Store(true)
	for n := 20; n < backlog; n += 20 {
		var rest []*kgo.Record
		for i := n; i < n+20; i++ {
			rest = append(rest, b.record(2*i+1))
		}
		b.send(rest...)
	}
	b.requireOnce(2 * backlog)
}

func TestStopCommitsTheBatchUnderWay(t *testing.T) {
	b := newBed(t, 1)
	b.send(b.records(0, 10)...)
	reached, proceed := make(chan struct{}), make(chan struct{})
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) == 4 {
			close(reached)
			<-proceed
		}
		return apply(ctx, tx, rec)
	})
	<-reached
	m.cancel()
	close(proceed)
	m.stop()
	require.Equal(t, 5, b.effects())

	b.consume(apply)
	b.requireOnce(10)
}
