package consuming_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func (b *bed) identified(n int, source, key string) *kgo.Record {
	rec := b.record(n)
	rec.Headers = []kgo.RecordHeader{{Key: "idempotency-key", Value: []byte(key)}}
	if source != "" {
		rec.Headers = append(rec.Headers, kgo.RecordHeader{Key: "outbox-source", Value: []byte(source)})
	}
	return rec
}

func (b *bed) claim(group string, rec *kgo.Record) (first bool) {
	require.NoError(b.t, pgx.BeginFunc(b.t.Context(), b.pool, func(tx pgx.Tx) (err error) {
		first, err = dedupe.Claim(b.t.Context(), tx, group, rec)
		return err
	}))
	return first
}

func TestEachCommittedEventIsAppliedOnceAndLagReachesZero(t *testing.T) {
	b := newBed(t, 3)
	b.cfg.KafkaOptions = []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadUncommitted())} // Must be overridden.
	b.transact(kgo.TryCommit, append(b.records(0, 3000), b.records(2990, 3000)...)...)
	b.transact(kgo.TryAbort, b.records(9000, 9030)...)
	m := b.consume(apply)
	b.requireOnce(3000)

	elsewhere := b.record(0)
	elsewhere.Partition = 1
	b.transact(kgo.TryCommit, append(b.records(2900, 3100), elsewhere)...)
	b.transact(kgo.TryAbort, b.records(9000, 9030)...)
	b.requireOnce(3100)
	b.awaitNoLag()
	m.awaitCounts(dedupe.Commit{Handled: 3100, Duplicates: 111})
	for partition := range int32(3) {
		m.awaitLag(partition, 0)
	}
	require.Less(t, b.db.Int(`SELECT count(DISTINCT xmin::text) FROM effects`), 1000, "records must share transactions")
}

func TestADuplicateHasTheSameGroupTopicSourceAndKey(t *testing.T) {
	b := newBed(t, 1)
	long := string(bytes.Repeat([]byte("k"), 500_000))
	distinct := func() []*kgo.Record {
		return []*kgo.Record{
			b.identified(0, "", "pay-42"), b.identified(1, "shard-a", "pay-42"), b.identified(2, "shard-b", "pay-42"),
			b.identified(3, "shard-", "apay-42"), b.identified(4, "", "nul\x00a"), b.identified(5, "", "nul\x00b"),
			b.identified(6, "\xff", "\xff\xfe"), b.identified(7, "", long+"a"), b.identified(8, "", long+"b"),
		}
	}
	b.send(append(distinct(), distinct()...)...)
	onOtherTopic := b.identified(9, "", "pay-42")
	onOtherTopic.Topic = b.kafka.Topic(1)
	b.send(onOtherTopic)
	b.cfg.Topics = append(b.cfg.Topics, onOtherTopic.Topic)

	first := b.consume(apply)
	b.cfg.Group += "-second"
	second := b.consume(apply)
	first.awaitCounts(dedupe.Commit{Handled: 10, Duplicates: 9})
	second.awaitCounts(dedupe.Commit{Handled: 10, Duplicates: 9})
	require.Equal(t, 10, b.db.Int(`SELECT count(*) FROM (SELECT FROM effects GROUP BY n HAVING count(*) = 2) twice`))

	for _, rec := range distinct() {
		require.False(t, b.claim(b.cfg.Group, rec), "Claim must know what Consume claimed")
		require.True(t, b.claim("third", rec))
	}
	require.Zero(t, b.db.Int(`SELECT inbox.claim($1, $2, 'pay-42', 'shard-a')::int + inbox.claim($1, $2, 'pay-42')::int`, b.cfg.Group, b.topic))
}

func TestOtherProducersGoByKeyFunctionOrOffset(t *testing.T) {
	b := newBed(t, 1)
	b.cfg.Key = func(rec *kgo.Record) string {
		if number(rec) < 10 {
			return string(rec.Key)
		}
		return ""
	}
	b.send(keyless(append(b.records(0, 15), b.records(0, 15)...))...)
	b.consume(apply).awaitCounts(dedupe.Commit{Handled: 20, Duplicates: 10})
	require.Equal(t, 10, b.db.Int(`SELECT count(*) FROM effects WHERE n < 10`))
}

func TestClaim(t *testing.T) {
	b := newBed(t, 1)
	ctx := t.Context()

	tx := b.db.Begin()
	_, err := dedupe.Claim(ctx, tx, "", b.record(1))
	require.ErrorContains(t, err, "the group is empty")
	first, err := dedupe.Claim(ctx, tx, "g", b.record(1))
	require.NoError(t, err, "a refusal leaves the transaction usable")
	require.True(t, first)

	rival := make(chan bool)
	go func() { rival <- b.claim("g", b.record(1)) }()
	rig.Eventually(t, "the rival to wait", func() bool {
		return b.db.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`) == 1
	})
	require.NoError(t, tx.Rollback(ctx))
	require.True(t, <-rival, "a claim that rolled back is free again")
	require.False(t, b.claim("g", b.record(1)))

	bare := &kgo.Record{Topic: b.topic, Offset: 7, Timestamp: time.UnixMilli(1)}
	require.True(t, b.claim("g", bare))
	require.False(t, b.claim("g", bare))
	bare.Timestamp = time.UnixMilli(2)
	require.True(t, b.claim("g", bare), "the same offset of a recreated topic")

	for _, key := range []string{"NULL", "''"} {
		_, err = b.pool.Exec(ctx, `SELECT inbox.claim('g', 't', `+key+`)`)
		require.ErrorContains(t, err, "idempotency_key is null or empty")
	}
}
