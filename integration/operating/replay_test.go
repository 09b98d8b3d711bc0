package operating_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/replay"
	"github.com/outboxrelay/outbox-relay/internal/verify"
	"github.com/outboxrelay/outbox-relay/migrations"
)

func TestReplayRepeatsTheChosenEventsExactly(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	a, b := s.kafka.Topic(1), s.kafka.Topic(3)
	s.Exec(`SELECT outbox.enqueue($1, 'x', '1'::text, '[{"key": "h", "value": null}, {"key": "h", "value": ""}]', 'pay-1')`, a)
	s.Exec(`SELECT outbox.enqueue($1, '', ''::text), outbox.enqueue($1, 'x', NULL::text, tombstone => true)`, a)
	between := rig.Value[string](s.Database, "SELECT now()::text")
	s.Exec(`SELECT outbox.enqueue($1, NULL::text, '4'::text, partition => 2)`, b)
	relay := s.startRelay()
	s.settle()
	s.run(0, "pause")
	s.enqueue(a + " x pending")
	originals := s.records(a)

	for want, args := range map[[2]int64][]string{
		{4, 1}: {"--since", "1H"},
		{3, 0}: {"--until", between},
		{1, 1}: {"--since", between},
		{2, 0}: {"--from-id", "2", "--to-id", "3"},
		{2, 1}: {"--topic", a + ", " + b + ",", "--key", "x"},
		{1, 0}: {"--key", ""},
	} {
		report := ask[replay.Report](s.with("RELAY_BROKERS="), 0, append([]string{"replay", "--dry-run"}, args...)...)
		require.Equal(t, want, [2]int64{report.Events, report.Skipped.Pending}, args)
	}
	require.Len(t, s.records(a), 3)

	report := ask[replay.Report](s, 0, "replay", "--topic", a)
	require.Equal(t, map[string]int64{a: 3}, report.Topics)
	copies := s.records(a)[3:]
	require.Len(t, copies, 3)
	for i, original := range originals {
		require.Equal(t, [][]byte{original.Key, original.Value}, [][]byte{copies[i].Key, copies[i].Value})
		require.Equal(t, append(slices.Clone(original.Headers), kgo.RecordHeader{Key: "outbox-replay", Value: []byte(report.ID)}), copies[i].Headers)
	}

	elsewhere := s.kafka.TopicName()
	require.Contains(t, s.run(1, "replay", "--all", "--to", elsewhere), "UNKNOWN_TOPIC")
	require.Contains(t, s.run(1, "replay", "--all", "--to", s.checkpointTopic()), "belongs to the relay")
	s.kafka.CreateTopic(elsewhere, 1)
	s.run(0, "replay", "--all", "--to", elsewhere, "--at-least-once")
	require.Equal(t, []string{"1", "", "", "4"}, rig.Values(s.records(elsewhere)))

	s.run(0, "resume")
	s.settle()
	require.EqualValues(t, 3, ask[verify.Report](s, 0, "verify").ReplayedRecords)
	require.NotContains(t, relay.Log(), "cannot publish")
}

func TestDedupeAppliesOnlyTheReplayedEventsThatItMissed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	s.enqueue(topic+" k missed", topic+" k seen")
	s.startRelay()
	s.settle()
	s.kafka.DeleteRecords(topic, 1)
	s.run(0, "replay", "--all")
	s.enqueue(topic + " k last")

	require.NoError(t, migrations.Inbox.Up(t.Context(), s.Pool))
	s.Exec("CREATE TABLE applied (n serial, value text)")
	ctx, stop := context.WithCancel(t.Context())
	var consumer sync.WaitGroup
	var failure error
	consumer.Go(func() {
		failure = dedupe.Consume(ctx, s.Pool, dedupe.Config{Brokers: s.kafka.Seeds, Group: rig.Name("group"), Topics: []string{topic}},
			func(ctx context.Context, tx pgx.Tx, record *kgo.Record) error {
				_, err := tx.Exec(ctx, "INSERT INTO applied (value) VALUES ($1)", string(record.Value))
				return err
			})
	})
	s.await("the last event", "EXISTS (SELECT FROM applied WHERE value = 'last')")
	stop()
	consumer.Wait()
	require.NoError(t, failure)
	require.Equal(t, []string{"seen", "missed", "last"}, rig.Value[[]string](s.Database, "SELECT array_agg(value ORDER BY n) FROM applied"))
}

func TestReplayKeepsTransactionsWholeAndCanBeResumed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic, narrow := s.kafka.Topic(1), s.kafka.Topic(1, "max.message.bytes=2000")
	// Two transactions, each across pages: one that is held in memory, and one too large for that.
	small, large := s.Begin(), s.Begin()
	write := func(tx pgx.Tx, key string, events int, payload string) {
		_, err := tx.Exec(t.Context(), "SELECT outbox.enqueue($1, $2::text, "+payload+") FROM generate_series(1, $3::integer)", topic, key, events)
		require.NoError(t, err)
	}
	write(small, "small", 1, "''::text")
	s.fill(topic, 6000)
	write(small, "small", 1, "''::text")
	require.NoError(t, small.Commit(t.Context()))
	write(large, "large", 2500, "repeat('x', 10000)")
	write(large, "large", 1, "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) AS n)")
	require.NoError(t, large.Commit(t.Context()))
	s.startRelay()
	s.settle()

	whole := s.kafka.Topic(1)
	s.run(0, "replay", "--all", "--to", whole)
	records := s.records(whole)
	require.Len(t, records, 8503)
	for key, events := range map[string]int64{"small": 2, "large": 2501} {
		of := slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return string(r.Key) != key })
		require.Equal(t, events-1, of[events-1].Offset-of[0].Offset, "no marker or other record lies within %s", key)
	}

	// The narrow topic refuses the large transaction.
	partial := ask[replay.Report](s, 1, "replay", "--all", "--to", narrow)
	require.Len(t, s.records(narrow), int(partial.Events))
	require.EqualValues(t, 6002, partial.Events)
	rest := ask[replay.Report](s, 0, "replay", "--dry-run", "--from-id", strconv.FormatInt(partial.ResumeFromID, 10))
	require.EqualValues(t, 2501, rest.Events)
}

// onProduce is called as each produce request's answer is read, and holds it up.
type onProduce func()

func (call onProduce) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() {
		call()
	}
}

func TestAnInterruptedReplayHoldsNoConsumerBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// More batches than can be in flight, all sent at once.
	s.Exec("SELECT outbox.enqueue($1, 'key', repeat('x', 1000)) FROM generate_series(1, 9000)", s.kafka.Topic(1))
	s.startRelay()
	s.settle()

	for interruptAt := range int32(4) {
		target := s.kafka.Topic(1)
		ctx, cancel := context.WithCancel(t.Context())
		var answers atomic.Int32
		_, err := replay.Run(ctx, s.Pool, replay.Config{To: target, TransactionTimeout: 10 * time.Minute, Progress: func(string, int64, int64) {},
			KafkaOptions: []kgo.Opt{kgo.SeedBrokers(s.kafka.Seeds...), kgo.WithHooks(onProduce(func() {
				if answers.Add(1) > interruptAt {
					cancel()
				}
				time.Sleep(15 * time.Millisecond)
			}))}})
		cancel()
		require.ErrorIs(t, err, context.Canceled)
		rig.Eventually(t, "the abort", func() bool {
			stable, err := s.kafka.Admin.ListCommittedOffsets(t.Context(), target)
			return err == nil && stable[target][0].Offset > 0
		})
		require.Empty(t, s.records(target))
	}
}

func TestRetentionOvertakesAWalkWithoutWaitingForIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	s.run(0, "pause", "--retention")
	s.fill(topic, 6000) // more than a page
	s.startRelay("RELAY_RETENTION=1s")
	s.settle()

	// Both commands stand after their first page until the relay has emptied the ring.
	var arrived, finished sync.WaitGroup
	emptied := make(chan struct{})
	standStill := func() admin.Progress {
		arrived.Add(1)
		once := sync.OnceFunc(func() { arrived.Done(); <-emptied })
		return func(string, int64, int64) { once() }
	}
	options := []kgo.Opt{kgo.SeedBrokers(s.kafka.Seeds...)}
	verifying := verify.Config{KafkaOptions: options, Wait: rig.Patience, Progress: standStill()}
	replaying := replay.Config{KafkaOptions: options, TransactionTimeout: time.Minute, Progress: standStill()}
	var verified verify.Report
	var replayed replay.Report
	var verifyErr, replayErr error
	finished.Go(func() { verified, verifyErr = verify.Run(t.Context(), s.Pool, verifying); verifying.Progress("", 0, 0) })
	finished.Go(func() { replayed, replayErr = replay.Run(t.Context(), s.Pool, replaying); replaying.Progress("", 0, 0) })
	arrived.Wait()
	s.run(0, "resume", "--retention")
	s.await("an empty ring", "NOT EXISTS (SELECT FROM outbox.events)")
	close(emptied)
	finished.Wait()

	require.NoError(t, verifyErr)
	require.True(t, verified.OK)
	require.True(t, verified.Overtaken)
	require.EqualValues(t, 5000, verified.Events)
	require.ErrorContains(t, replayErr, "pause --retention")
	require.EqualValues(t, 5000, replayed.Events)
}
