package writing_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

var (
	waiting = flag.Int("waiting", 20000, "how many scheduled events wait beside the poll")
	maxLate = flag.Duration("max-late", 0, "on an idle machine, the longest that a scheduled event may take after its time")
)

func TestScheduledEventsArriveOnceAndNotBeforeTheirTime(t *testing.T) {
	t.Parallel()
	db, kafka := rig.NewOutbox(t), rig.SharedKafka(t)
	topic := kafka.Topic(1)
	records := kafka.Collect(topic)
	rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))

	tx := db.Begin()
	run(t, tx, "SELECT outbox.enqueue($1, 'k', 'far', deliver_at => now() + '1 day') FROM generate_series(1, $2::int)", topic, *waiting)
	run(t, tx, "SELECT outbox.enqueue($1, 'k', 'at once')", topic)
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, []string{"at once"}, rig.Values(records.Wait(1)), "waiting events hold back nothing, even of their key")

	const count = 40
	tx = db.Begin()
	start := time.Now().Truncate(time.Microsecond).Add(time.Second)
	due := func(n int) time.Time { return start.Add(time.Duration(n) * 50 * time.Millisecond) }
	for n := count - 1; n >= 0; n-- {
		run(t, tx, "SELECT outbox.enqueue($1, 'k', $2::text, NULL, $2::text, deliver_at => $3)", topic, fmt.Sprint(n), due(n))
	}
	run(t, tx, "SELECT outbox.enqueue($1, 'k', 'withdrawn', NULL, 'withdrawn', deliver_at => now() + '1 day')", topic)
	require.NoError(t, tx.Commit(t.Context()))
	require.True(t, rig.Value[bool](db, "SELECT outbox.cancel($1, 'withdrawn')", topic))

	var lateness []time.Duration
	for n := range count {
		record := records.Wait(n + 2)[n+1]
		lateness = append(lateness, time.Since(due(n)))
		require.Equal(t, string(record.Value), rig.Header(record, "idempotency-key"))
	}
	var want []string
	for n := range count {
		want = append(want, fmt.Sprint(n))
	}
	rig.Eventually(t, "the relay to record its position", func() bool { return db.Int("SELECT count(*) FROM outbox.pending") == *waiting })
	require.ElementsMatch(t, want, rig.Values(records.Drain()[1:]))
	require.Positive(t, slices.Min(lateness))
	t.Logf("beside %d waiting events, the consumer had each %s to %s after its time", *waiting, slices.Min(lateness), slices.Max(lateness))
	if *maxLate > 0 {
		require.Less(t, slices.Max(lateness), *maxLate)
	}
	require.False(t, rig.Value[bool](db, "SELECT outbox.cancel($1, '0')", topic), "it has gone")
}

func TestWaitingEventsCostThePollNothing(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	conn, err := db.Pool.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	// One session throughout: its plans date from when the table was empty.
	pagesRead := func() int {
		var plans []struct {
			Plan struct {
				Hit  int `json:"Shared Hit Blocks"`
				Read int `json:"Shared Read Blocks"`
			}
		}
		for range 10 {
			require.NoError(t, conn.QueryRow(t.Context(),
				"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT outbox.deliver_due(), outbox.cancel('t', 'unknown')").Scan(&plans))
		}
		return plans[0].Plan.Hit + plans[0].Plan.Read
	}
	db.Exec("ANALYZE outbox.scheduled")
	before := pagesRead()
	db.Exec("SELECT outbox.enqueue('t', n, 'v', NULL, n::text, deliver_at => now() + '1 day') FROM generate_series(1, $1::int) AS n", *waiting)
	after := pagesRead()
	t.Logf("a poll and a cancel read %d pages beside no waiting events, and %d beside %d", before, after, *waiting)
	require.Positive(t, after)
	require.LessOrEqual(t, after, 10)
	require.Zero(t, db.Int("SELECT count(*) FROM outbox.events"), "the relay's reads never meet them")
}

func TestEachDueEventIsCanceledOrDeliveredNeverBoth(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	const count = 3000
	db.Exec("SELECT outbox.enqueue('t', n, 'v', NULL, n::text, deliver_at => now() + '1 day') FROM generate_series(1, $1::int) AS n", count)
	db.Exec("UPDATE outbox.scheduled SET deliver_at = now()")

	// A cancel that has not committed holds back only its own event, and a delivery that rolls back loses none.
	undecided, crashed := db.Begin(), db.Begin()
	run(t, undecided, "SELECT outbox.cancel('t', '1')")
	run(t, crashed, "SELECT outbox.deliver_due()")
	require.NoError(t, crashed.Rollback(t.Context()))

	var group errgroup.Group
	for range 2 {
		group.Go(func() (err error) {
			for more := true; more && err == nil; {
				err = db.Pool.QueryRow(t.Context(), "SELECT more FROM outbox.deliver_due()").Scan(&more)
			}
			return err
		})
	}
	var canceled []int
	for n := count; n > 1; n -= 10 {
		if rig.Value[bool](db, "SELECT outbox.cancel('t', $1::int::text)", n) {
			canceled = append(canceled, n)
		}
	}
	require.NoError(t, group.Wait())
	require.NoError(t, undecided.Rollback(t.Context()))
	db.Exec("SELECT outbox.deliver_due()")

	delivered := rig.Value[[]int](db, "SELECT array_agg(idempotency_key::int) FROM outbox.pending WHERE state = 'queued'")
	require.Equal(t, rig.Value[[]int](db, "SELECT array_agg(n) FROM generate_series(1, $1::int) AS n", count),
		slices.Sorted(slices.Values(append(delivered, canceled...))))
}

func TestScheduledKeyLastsUntilDeliveryAndCancelFreesIt(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	writer := writerOf(t, db)
	const remind = "SELECT outbox.enqueue('t', 1, $1::text, NULL, 'remind', deliver_at => '2999-01-01Z')"
	require.True(t, rig.Value[bool](writer, remind, "first"))
	require.False(t, rig.Value[bool](writer, remind, "first"))
	require.True(t, rig.Value[bool](db, "SELECT expires_at = '2999-01-02Z' FROM outbox.idempotency_keys"))
	require.False(t, rig.Value[bool](writer, "SELECT outbox.cancel('other', 'remind')"))
	require.True(t, rig.Value[bool](writer, "SELECT outbox.cancel('t', 'remind')"))
	require.True(t, rig.Value[bool](writer, remind, "second"))
	require.Len(t, pending(t, db), 1)
}
