// Package consuming_test proves the dedupe package on real servers.
package consuming_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/migrations"
)

// bed is a topic of numbered records and a group that reads it. With a database,
// it has a table of effects in which no constraint hides a repeat.
type bed struct {
	t          *testing.T
	kafka      *rig.Kafka
	topic      string
	partitions int
	cfg        dedupe.Config
	producer   *kgo.Client

	db   *rig.Database
	pool *pgxpool.Pool // the one that members use
}

func newKafkaBed(t *testing.T, partitions int) *bed {
	t.Parallel()
	b := &bed{t: t, kafka: rig.SharedKafka(t), partitions: partitions}
	b.topic = b.kafka.Topic(partitions)
	b.cfg = dedupe.Config{
		Brokers: b.kafka.Seeds, Group: "group-" + rand.Text(), Topics: []string{b.topic},
		MaxBackoff: 300 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	b.producer = b.newProducer()
	return b
}

func newBed(t *testing.T, partitions int) *bed {
	b := newKafkaBed(t, partitions)
	b.install(rig.NewDatabase(t))
	return b
}

func (b *bed) install(db *rig.Database) {
	b.db = db
	require.NoError(b.t, migrations.Inbox.Up(b.t.Context(), db.Pool))
	db.Exec(`CREATE TABLE effects (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, part integer NOT NULL, n integer NOT NULL)`)
	b.usePool(db.URL, func(*pgxpool.Config) {})
}

func (b *bed) usePool(url string, adjust func(*pgxpool.Config)) {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(b.t, err)
	config.MaxConns = 4
	adjust(config)
	b.pool, err = pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(b.t, err)
	b.t.Cleanup(b.pool.Close)
}

func (b *bed) newProducer(opts ...kgo.Opt) *kgo.Client {
	return b.kafka.Client(append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
}

// record returns record n, whose idempotency key is its number.
func (b *bed) record(n int) *kgo.Record {
	value := []byte(strconv.Itoa(n))
	return &kgo.Record{
		Topic: b.topic, Partition: int32(n % b.partitions), Key: value, Value: value,
		Headers: []kgo.RecordHeader{{Key: "idempotency-key", Value: value}},
	}
}

// records returns those from first up to, but not including, end.
func (b *bed) records(first, end int) (records []*kgo.Record) {
	for n := first; n < end; n++ {
		records = append(records, b.record(n))
	}
	return records
}

func keyless(records []*kgo.Record) []*kgo.Record {
	for _, rec := range records {
		rec.Headers = nil
	}
	return records
}

func (b *bed) send(records ...*kgo.Record) {
	require.NoError(b.t, b.producer.ProduceSync(b.t.Context(), records...).FirstErr())
}

// transact sends records in a Kafka transaction, and waits for its markers.
func (b *bed) transact(end kgo.TransactionEndTry, records ...*kgo.Record) {
	producer := b.newProducer(kgo.TransactionalID(rand.Text()))
	require.NoError(b.t, producer.BeginTransaction())
	require.NoError(b.t, producer.ProduceSync(b.t.Context(), records...).FirstErr())
	require.NoError(b.t, producer.EndTransaction(b.t.Context(), end))
	rig.Eventually(b.t, "the markers", func() bool {
		ends := b.ends()
		for _, rec := range records {
			if rec.Topic == b.topic && ends[rec.Partition].Offset <= rec.Offset+1 {
				return false
			}
		}
		stable, err := b.kafka.Admin.ListCommittedOffsets(b.t.Context(), b.topic)
		for partition, end := range ends {
			if stable[b.topic][partition].Offset < end.Offset {
				return false
			}
		}
		return err == nil
	})
}

func (b *bed) ends() (ends map[int32]kadm.ListedOffset) {
	rig.Eventually(b.t, "the end offsets", func() bool {
		listed, err := b.kafka.Admin.ListEndOffsets(b.t.Context(), b.topic)
		ends = listed[b.topic]
		return err == nil && listed.Error() == nil && len(ends) == b.partitions
	})
	return ends
}

func number(rec *kgo.Record) int {
	n, _ := strconv.Atoi(string(rec.Key))
	return n
}

// apply is the plain handler.
func apply(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (part, n) VALUES ($1, $2)`, rec.Partition, number(rec))
	return err
}

func (b *bed) effects() int { return b.db.Int(`SELECT count(*) FROM effects`) }

func (b *bed) storedOffsets() int {
	return b.db.Int(`SELECT coalesce(sum(next_offset), 0) FROM inbox.offsets WHERE consumer_group = $1 AND topic = $2`, b.cfg.Group, b.topic)
}

// awaitEnd waits until Postgres has the group at the end of the topic.
func (b *bed) awaitEnd() {
	b.t.Helper()
	var total int
	for _, end := range b.ends() {
		total += int(end.Offset)
	}
	rig.Eventually(b.t, "the group to reach the end", func() bool { return b.storedOffsets() == total })
}

// awaitNoLag waits until Kafka's own tools would show the group at the end.
func (b *bed) awaitNoLag() {
	b.t.Helper()
	ends := b.ends()
	rig.Eventually(b.t, "the lag in Kafka to be zero", func() bool {
		committed, err := b.kafka.Admin.FetchOffsets(b.t.Context(), b.cfg.Group)
		for partition, end := range ends {
			if committed[b.topic][partition].At != end.Offset {
				return false
			}
		}
		return err == nil
	})
}

// requireOnce waits for the end, and requires the effects of records 0 to n-1,
// once each and in their partitions' order.
func (b *bed) requireOnce(n int) {
	b.t.Helper()
	b.awaitEnd()
	require.Equal(b.t, n, b.db.Int(`SELECT count(DISTINCT n) FROM effects WHERE n < $1`, n), "effects were lost")
	require.Equal(b.t, n, b.effects(), "effects were repeated")
	require.Zero(b.t, b.db.Int(`SELECT count(*) FROM (SELECT n < lag(n) OVER (PARTITION BY part ORDER BY seq) AS early FROM effects) e WHERE early`),
		"effects were reordered")
}

// member is a running Consume or Transform, and what its hooks have said.
type member struct {
	t      *testing.T
	label  string
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu       sync.Mutex
	total    dedupe.Commit
	failures []dedupe.Failure
	lag      map[int32]int64
}

func (b *bed) consume(handle dedupe.Handler) *member {
	pool := b.pool
	return b.start(func(ctx context.Context, cfg dedupe.Config) error { return dedupe.Consume(ctx, pool, cfg, handle) })
}

func (b *bed) transform(transform dedupe.TransformFunc) *member {
	return b.start(func(ctx context.Context, cfg dedupe.Config) error { return dedupe.Transform(ctx, cfg, transform) })
}

func (b *bed) start(run func(context.Context, dedupe.Config) error) *member {
	m := &member{t: b.t, label: rand.Text(), done: make(chan struct{}), lag: map[int32]int64{}}
	cfg := b.cfg
	cfg.Hooks = dedupe.Hooks{
		OnCommit: func(c dedupe.Commit) {
			m.locked(func() {
				m.total.Handled += c.Handled
				m.total.Duplicates += c.Duplicates
				m.total.DeadLetters += c.DeadLetters
				m.total.Outputs += c.Outputs
			})
		},
		OnLag:     func(l dedupe.Lag) { m.locked(func() { m.lag[l.Partition] = l.Offsets }) },
		OnFailure: func(f dedupe.Failure) { m.locked(func() { m.failures = append(m.failures, f) }) },
	}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	go pprof.Do(ctx, pprof.Labels("member", m.label), func(ctx context.Context) {
		defer close(m.done)
		m.err = run(ctx, cfg)
	})
	b.t.Cleanup(m.stop)
	return m
}

func (m *member) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *member) counts() (total dedupe.Commit) {
	m.locked(func() { total = m.total })
	return total
}

func (m *member) awaitCounts(want dedupe.Commit) {
	m.t.Helper()
	sum := func(c dedupe.Commit) int { return c.Handled + c.Duplicates + c.DeadLetters }
	rig.Eventually(m.t, fmt.Sprintf("the counts %+v", want), func() bool { return sum(m.counts()) >= sum(want) })
	require.Equal(m.t, want, m.counts())
}

func (m *member) awaitLag(partition int32, want int64) {
	m.t.Helper()
	rig.Eventually(m.t, fmt.Sprintf("a lag of %d", want), func() (seen bool) {
		m.locked(func() {
			lag, reported := m.lag[partition]
			seen = reported && lag == want
		})
		return seen
	})
}

// awaitFailure returns the first failure that mentions text at that attempt or a later one.
func (m *member) awaitFailure(text string, attempt int) (found dedupe.Failure) {
	m.t.Helper()
	rig.Eventually(m.t, fmt.Sprintf("attempt %d to fail with %q", attempt, text), func() bool {
		m.locked(func() {
			for _, f := range m.failures {
				if found.Err == nil && f.Attempt >= attempt && strings.Contains(f.Err.Error(), text) {
					found = f
				}
			}
		})
		return found.Err != nil
	})
	return found
}

// wait returns the member's result, once every goroutine that it began has ended.
func (m *member) wait() error {
	m.t.Helper()
	rig.Eventually(m.t, "the member to return", func() bool {
		select {
		case <-m.done:
			return true
		default:
			return false
		}
	})
	rig.Eventually(m.t, "the member's goroutines to end", func() bool {
		var profile strings.Builder
		require.NoError(m.t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		return !strings.Contains(profile.String(), m.label)
	})
	err := m.err
	m.err = nil
	return err
}

func (m *member) stop() {
	m.t.Helper()
	m.cancel()
	require.NoError(m.t, m.wait())
}
