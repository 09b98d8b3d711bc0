package integration

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/enlist"
)

// enlister is a transactional producer for one topic of three partitions.
type enlister struct {
	*kgo.Client
	t      *testing.T
	roster enlist.Roster
	topic  string
	failed atomic.Int32
}

// newEnlister uses the topic's name as its transactional id.
func newEnlister(t *testing.T, k *rig.Kafka, topic string) *enlister {
	e := &enlister{t: t, topic: topic}
	e.Client = k.Client(append(e.roster.Options(), kgo.TransactionalID(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	// A client partitions a record at once only when it knows the topic.
	e.submit("aborted", 0)
	require.NoError(t, e.end(kgo.TryAbort))
	return e
}

func (e *enlister) submit(value string, partitions ...int32) {
	require.NoError(e.t, e.BeginTransaction())
	e.roster.Reset()
	for _, partition := range partitions {
		e.Produce(e.t.Context(), &kgo.Record{Topic: e.topic, Partition: partition, Value: []byte(value)}, func(_ *kgo.Record, err error) {
			if err != nil {
				e.failed.Add(1)
			}
		})
	}
	e.roster.Submit(e.t.Context(), e.Client)
}

func (e *enlister) end(commit kgo.TransactionEndTry) error {
	require.NoError(e.t, e.Flush(e.t.Context()))
	return e.EndTransaction(e.t.Context(), commit)
}

// enlisted returns the partitions of the ongoing transaction, as its coordinator sees them.
func enlisted(t *testing.T, k *rig.Kafka, topic string) []int32 {
	described, err := k.Admin.DescribeTransactions(t.Context(), topic)
	require.NoError(t, err)
	if described[topic].State != "Ongoing" {
		return nil
	}
	return slices.Sorted(maps.Keys(described[topic].Topics[topic]))
}

func TestEnlistedPartitionsCommitAndAbortAsUsual(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		e := newEnlister(t, k, k.Topic(3))
		var want []string
		// Back to back, so that the coordinator is often still busy with the markers.
		for n := range 60 {
			partitions, commit := [][]int32{{0, 1}, {2}, {0, 1, 2}}[n%3], n%4 > 0
			e.submit(strconv.Itoa(n), partitions...)
			require.Equal(t, partitions, enlisted(t, k, e.topic), "transaction %d", n)
			require.EqualValues(t, len(partitions), e.BufferedProduceRecords(), "no record has been sent")
			require.NoError(t, e.end(kgo.TransactionEndTry(commit)))
			if commit {
				want = append(want, slices.Repeat([]string{strconv.Itoa(n)}, len(partitions))...)
			}
		}
		require.Zero(t, e.failed.Load())
		require.ElementsMatch(t, want, rig.Values(k.Collect(e.topic).Drain()))
	})
}

func TestEnlistingDoesNotGetAroundAFence(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		topic := k.Topic(3)
		early := newEnlister(t, k, topic)
		early.submit("fenced after enlisting", 0, 1)
		late := newEnlister(t, k, topic)
		successor := newEnlister(t, k, topic)
		successor.submit("successor", 2)
		late.submit("fenced before enlisting", 0, 1)

		for _, zombie := range []*enlister{early, late} {
			_ = zombie.end(kgo.TryCommit) // with no record taken, the client may not even ask
			require.EqualValues(t, 2, zombie.failed.Load())
		}
		require.Equal(t, []int32{2}, enlisted(t, k, topic))
		require.NoError(t, successor.end(kgo.TryCommit))
		require.Equal(t, []string{"successor"}, rig.Values(k.Collect(topic).Drain()))
	})
}

// enlistings counts requests that, with transaction version 2, the client never sends by itself.
type enlistings struct{ atomic.Int64 }

func (e *enlistings) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if key == kmsg.AddPartitionsToTxn.Int16() {
		e.Add(1)
	}
}

func TestRelayEnlistsWhereSeveralBrokersLead(t *testing.T) {
	t.Parallel()
	for brokers, want := range map[int]bool{1: false, 2: true} {
		k := rig.SharedKafka(t)
		if brokers > 1 {
			k = rig.KafkaAt(t, rig.StartKafka(t, servers.KafkaOptions{Brokers: brokers}).Seeds())
		}
		s, requests := newScene(t, rig.NewOutbox(t), requireProtocol(t, k, 2)), new(enlistings)
		_, stop := embed(t, s.DB, k, kgo.WithHooks(requests))
		for range 2 {
			s.Run(4, 100)
			s.verify()
		}
		stop()
		require.Equal(t, want, requests.Load() > 0, "on %d brokers", brokers)
	}
}
