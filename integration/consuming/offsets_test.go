package consuming_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

var future = time.Now().Add(24 * time.Hour)

func (b *bed) offsetsAt(offset int64) kadm.Offsets {
	var offsets kadm.Offsets
	offsets.AddOffset(b.topic, 0, offset, -1)
	return offsets
}

func (b *bed) recreateTopic(partitions int) {
	_, err := b.kafka.Admin.DeleteTopic(b.t.Context(), b.topic)
	require.NoError(b.t, err)
	rig.Eventually(b.t, "the topic to be created again", func() bool {
		_, err := b.kafka.Admin.CreateTopic(b.t.Context(), int32(partitions), -1, nil, b.topic)
		return err == nil
	})
	b.kafka = rig.SharedKafka(b.t) // The old clients refuse the new topic.
	b.partitions, b.producer = partitions, b.newProducer()
}

func TestRetentionIsAnErrorOnlyIfItTookUnreadRecords(t *testing.T) {
	b := newBed(t, 1)
	b.cfg.BatchSize = 5 // The batch is full before the marker.
	b.transact(kgo.TryCommit, b.records(0, 5)...)
	m := b.consume(apply)
	m.awaitCounts(dedupe.Commit{Handled: 5})
	m.stop()
	b.kafka.DeleteRecords(b.topic, 6)
	b.send(b.records(5, 10)...)
	m = b.consume(apply)
	b.requireOnce(10)
	m.stop()

	b.send(b.records(10, 20)...)
	b.kafka.DeleteRecords(b.topic, 15)
	err := b.consume(apply).wait()
	require.ErrorIs(t, err, dedupe.ErrOffsetOutOfRange)
	require.ErrorContains(t, err, "it is 11, and the log runs from 15 to 21")

	b.db.Exec(`SELECT inbox.move_offset($1, $2, 0, 1000)`, b.cfg.Group, b.topic)
	require.ErrorIs(t, b.consume(apply).wait(), dedupe.ErrOffsetOutOfRange)
	require.Equal(t, 10, b.effects())

	require.NoError(t, dedupe.MoveOffsets(t.Context(), b.pool, b.cfg, time.Time{}))
	b.consume(apply).awaitCounts(dedupe.Commit{Handled: 6})
}

func TestARecreatedTopicIsAnError(t *testing.T) {
	b := newBed(t, 2)
	b.send(b.records(0, 4)...)
	m := b.consume(apply)
	b.requireOnce(4)
	b.recreateTopic(1)
	b.send(b.records(4, 20)...) // Past the old offset, which is in range again.
	require.ErrorIs(t, m.wait(), dedupe.ErrTopicRecreated)
	require.ErrorIs(t, b.consume(apply).wait(), dedupe.ErrTopicRecreated)
	require.Equal(t, 4, b.effects())

	require.NoError(t, dedupe.MoveOffsets(t.Context(), b.pool, b.cfg, time.Time{}))
	b.consume(apply)
	b.requireOnce(20)
}

func TestAnOperatorMovesARunningGroup(t *testing.T) {
	b := newBed(t, 1)
	records, began := b.records(0, 10), time.Now().Add(-time.Hour)
	for i, rec := range records {
		rec.Timestamp = began.Add(time.Duration(i) * time.Minute)
	}
	b.send(records...)
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) == 3 {
			return errors.New("poison")
		}
		return apply(ctx, tx, rec)
	})
	m.awaitFailure("poison", 2)
	b.db.Exec(`SELECT inbox.move_offset($1, $2, 0, 4)`, b.cfg.Group, b.topic)
	m.awaitCounts(dedupe.Commit{Handled: 9})

	require.NoError(t, dedupe.MoveOffsets(t.Context(), b.pool, b.cfg, records[6].Timestamp))
	m.awaitCounts(dedupe.Commit{Handled: 9, Duplicates: 4})
	require.Equal(t, 9, b.effects())

	b.cfg.Topics = []string{"no-such-topic"}
	require.ErrorContains(t, dedupe.MoveOffsets(t.Context(), b.pool, b.cfg, future), "UNKNOWN_TOPIC")
}

func TestPostgresIsTheTruthExceptForAGroupThatRanWithoutIt(t *testing.T) {
	b := newBed(t, 1)
	b.send(keyless(b.records(0, 10))...)
	require.NoError(t, b.kafka.Admin.CommitAllOffsets(t.Context(), b.cfg.Group, b.offsetsAt(4)))
	m := b.consume(apply)
	m.awaitCounts(dedupe.Commit{Handled: 6})
	b.awaitNoLag()

	// As after a failover that lost commits.
	b.db.Exec(`DELETE FROM effects WHERE n >= 7; UPDATE inbox.offsets SET next_offset = 7`)
	m.awaitCounts(dedupe.Commit{Handled: 9})
	require.Equal(t, 6, b.effects())
	m.stop()

	// As after a restore from before the group began.
	b.db.Exec(`TRUNCATE effects, inbox.offsets`)
	b.consume(apply)
	b.requireOnce(10)
}
