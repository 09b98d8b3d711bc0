package consuming_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func copyTo(topics ...string) dedupe.TransformFunc {
	return func(_ context.Context, rec *kgo.Record) (outputs []*kgo.Record, _ error) {
		for _, topic := range topics {
			outputs = append(outputs, &kgo.Record{Topic: topic, Key: rec.Key, Headers: rec.Headers})
		}
		return outputs, nil
	}
}

// requireCopies waits for the end, and requires records 0 to n-1 on each
// one-partition topic, once each and in their input partitions' order.
func (b *bed) requireCopies(n int, topics ...string) {
	b.t.Helper()
	b.awaitNoLag()
	for _, topic := range topics {
		copies := b.kafka.Collect(topic).Drain()
		seen := map[int]int{}
		for _, rec := range copies {
			partition := number(rec) % b.partitions
			require.Equal(b.t, partition+seen[partition]*b.partitions, number(rec))
			seen[partition]++
		}
		require.Len(b.t, copies, n)
	}
}

func TestTransformCommitsOutputsAndOffsetsTogether(t *testing.T) {
	b := newKafkaBed(t, 3)
	outputs := []string{b.kafka.Topic(1), b.kafka.Topic(1)}
	b.transact(kgo.TryCommit, b.records(0, 3000)...)
	b.transact(kgo.TryAbort, b.records(3000, 3030)...)
	b.transact(kgo.TryCommit, b.record(9000))
	m := b.transform(func(ctx context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
		if number(rec) == 9000 {
			return nil, nil
		}
		return copyTo(outputs...)(ctx, rec)
	})
	b.requireCopies(3000, outputs...)
	m.awaitCounts(dedupe.Commit{Handled: 3001, Outputs: 6000})
	m.awaitLag(0, 0)
}

func TestTransformBlocksOnlyThePartitionOfABadRecord(t *testing.T) {
	b := newKafkaBed(t, 6)
	b.cfg.MaxBackoff = time.Second
	output := b.kafka.Topic(1)
	b.send(b.records(0, 120)...)
	var cured atomic.Bool
	m := b.transform(func(_ context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
		good := rec
		good.Topic = output // Reusing the input must be harmless.
		if rec.Offset != 10 || cured.Load() {
			return []*kgo.Record{good}, nil
		}
		switch rec.Partition {
		case 0:
			return []*kgo.Record{good}, errors.New("plain error")
		case 1:
			panic("boom")
		case 2:
			return []*kgo.Record{good, {Topic: output, Value: make([]byte, 2<<20)}}, nil
		case 3:
			return []*kgo.Record{good, {}}, nil
		case 4:
			return []*kgo.Record{good, nil}, nil
		}
		return []*kgo.Record{good}, nil
	})
	for partition, says := range []string{"plain error", "panicked: boom", "MESSAGE_TOO_LARGE", `topic ""`, "nil record"} {
		rec := m.awaitFailure(says, 2).Record
		require.Equal(t, []any{int32(partition), int64(10)}, []any{rec.Partition, rec.Offset}, says)
	}
	m.awaitCounts(dedupe.Commit{Handled: 70, Outputs: 70})
	m.awaitLag(0, 10)
	cured.Store(true)
	b.requireCopies(120, output)
}

func TestASlowTransformServesEveryPartitionOfABacklog(t *testing.T) {
	b := newKafkaBed(t, 3)
	b.send(b.records(0, 6000)...)
	output := b.kafka.Topic(1)
	var calls [3]atomic.Int64
	var hurry atomic.Bool
	b.transform(func(ctx context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
		if calls[rec.Partition].Add(1); !hurry.Load() {
			time.Sleep(200 * time.Millisecond)
		}
		return copyTo(output)(ctx, rec)
	})
	rig.Eventually(t, "progress on all three", func() bool { return min(calls[0].Load(), calls[1].Load(), calls[2].Load()) > 3 })
	hurry.Store(true)
	b.requireCopies(6000, output)
}

func TestTransformWaitsForAMissingTopicAndSurvivesAHungCall(t *testing.T) {
	b := newKafkaBed(t, 1)
	b.cfg.Timeout = 100 * time.Millisecond
	present, missing := b.kafka.Topic(1), b.kafka.TopicName()
	b.send(b.records(0, 20)...)
	var hung atomic.Bool
	m := b.transform(func(ctx context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
		if number(rec) == 5 && !hung.Swap(true) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return copyTo(present, missing)(ctx, rec)
	})
	m.awaitFailure("UNKNOWN_TOPIC", 1)
	b.kafka.CreateTopic(missing, 1)
	b.requireCopies(20, present, missing)
	require.True(t, hung.Load())
}

func TestTransformSurvivesKillsAFreezeAndRebalances(t *testing.T) {
	b := newKafkaBed(t, 4)
	outputs := []string{b.kafka.Topic(1), b.kafka.Topic(1)}
	kafka := b.kafka.Proxy()
	// hold stops the child when its outputs are sent and its offsets are not yet.
	hold := func() (release func()) {
		var held atomic.Bool
		released, release := context.WithCancel(t.Context())
		kafka.Intercept(func(req proxy.Request) proxy.Verdict {
			if req.Key == kmsg.TxnOffsetCommit && !held.Swap(true) {
				<-released.Done()
			}
			return proxy.Pass
		})
		rig.Eventually(t, "an open transaction", held.Load)
		return release
	}
	env := []string{"MEMBER_INSTANCE=victim", "MEMBER_BROKERS=" + kafka.Addr(), "MEMBER_OUTPUTS=" + strings.Join(outputs, ",")}
	stopLoad := b.load()
	victim := b.spawn(env...)
	for round := range 3 {
		victim.awaitCommit()
		release := func() {}
		if round != 1 {
			release = hold()
		}
		victim.Kill()
		release()
		victim = b.spawn(env...)
	}

	victim.awaitCommit()
	release := hold()
	victim.Freeze()
	heir := b.transform(copyTo(outputs...))
	rig.Eventually(t, "the heir to get work", func() bool { return heir.counts().Handled > 0 })
	release()
	victim.Thaw()
	victim.awaitCommit()
	require.Regexp(t, "was aborted|end a transaction", victim.String())
	heir.stop()
	b.requireCopies(stopLoad(), outputs...)
}

func TestTransformRewindsAfterATimeoutAndALostCommitReply(t *testing.T) {
	b := newKafkaBed(t, 2)
	output := b.kafka.Topic(1)
	kafka := b.kafka.Proxy()
	b.cfg.Brokers, b.cfg.BatchSize = []string{kafka.Addr()}, 20
	b.cfg.KafkaOptions = []kgo.Opt{kgo.TransactionTimeout(2 * time.Second)}
	b.cfg.InstanceID = "only"
	var ends atomic.Int64
	kafka.Intercept(func(req proxy.Request) proxy.Verdict {
		if req.Key == kmsg.EndTxn {
			switch ends.Add(1) {
			case 1:
				return proxy.DropReply
			case 3:
				<-t.Context().Done()
				return proxy.DropRequest
			}
		}
		return proxy.Pass
	})
	b.send(b.records(0, 100)...)
	m := b.transform(copyTo(output))
	m.awaitFailure("end a transaction", 1)
	b.requireCopies(100, output)
}

func TestTransformStopsAtAGapOrARecreatedTopic(t *testing.T) {
	b := newKafkaBed(t, 1)
	output := b.kafka.Topic(1)
	b.transact(kgo.TryCommit, b.records(0, 5)...)
	m := b.transform(copyTo(output))
	b.awaitNoLag()
	m.stop()
	b.kafka.DeleteRecords(b.topic, 6) // Only what was read, and its marker.
	b.send(b.records(5, 10)...)
	m = b.transform(copyTo(output))
	b.requireCopies(10, output)
	m.stop()

	b.send(b.records(10, 20)...)
	b.kafka.DeleteRecords(b.topic, 15)
	require.ErrorIs(t, b.transform(copyTo(output)).wait(), dedupe.ErrOffsetOutOfRange)

	b.cfg.Group += "-second"
	m = b.transform(copyTo(output))
	b.awaitNoLag()
	b.recreateTopic(1)
	require.ErrorIs(t, m.wait(), dedupe.ErrTopicRecreated)
}

func TestTheOutputsOfARepeatedEventAreDuplicatesDownstream(t *testing.T) {
	b := newBed(t, 1)
	output := b.kafka.Topic(1)
	b.send(append(b.records(0, 10), b.records(0, 10)...)...)
	b.transform(copyTo(output, output)) // Both copies carry the input's headers.
	b.cfg.Group, b.cfg.Topics = b.cfg.Group+"-downstream", []string{output}
	b.consume(apply).awaitCounts(dedupe.Commit{Handled: 20, Duplicates: 20})
}
