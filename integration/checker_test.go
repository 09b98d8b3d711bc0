package integration

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/checker"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func TestCheckerFindsPlantedFaults(t *testing.T) {
	// Transactions 1 and 2 each have an event for both topics, under one key.
	// Transaction 3 has another key, and began after both had committed.
	ledger := checker.Ledger{1: {Events: 2}, 2: {Events: 2, Began: 1, Committed: 2}, 3: {Events: 1, Began: 3, Committed: 4}}
	a0 := checker.Event{Transaction: 1, Index: 0, Key: "k", Version: 1}.Sealed(1)
	a1 := checker.Event{Transaction: 1, Index: 1, Key: "k", Version: 2}.Sealed(1)
	b0 := checker.Event{Transaction: 2, Index: 0, Key: "k", Version: 3}.Sealed(1)
	b1 := checker.Event{Transaction: 2, Index: 1, Key: "k", Version: 4}.Sealed(1)
	c0 := checker.Event{Transaction: 3, Index: 0, Key: "other", Version: 1}.Sealed(1)
	rolledBack := checker.Event{Transaction: 4, Index: 0, Key: "k", Version: 5}.Sealed(1)
	altered := c0
	altered.Version++

	type batch struct {
		events []checker.Event
		end    kgo.TransactionEndTry
	}
	commit := func(events ...checker.Event) batch { return batch{events, kgo.TryCommit} }
	abort := func(events ...checker.Event) batch { return batch{events, kgo.TryAbort} }
	cases := map[string]struct {
		batches []batch
		want    checker.Report
	}{
		"none":       {[]batch{abort(a0), commit(a0, a1), commit(b0, b1, c0)}, checker.Report{}},
		"loss":       {[]batch{commit(a0, b0, b1), abort(c0)}, checker.Report{Lost: 2}},
		"repeat":     {[]batch{commit(a0, a1), commit(a0, b0, b1, c0)}, checker.Report{Repeated: 1}},
		"swap":       {[]batch{commit(b0, a0, a1, b1, c0)}, checker.Report{Reordered: 1}},
		"overtaking": {[]batch{commit(a0, a1, c0, b0, b1)}, checker.Report{Overtaken: 1}},
		"split":      {[]batch{commit(a0, a1, b0), commit(b1, c0)}, checker.Report{Split: 1}},
		"phantom":    {[]batch{commit(a0, a1, b0, b1, c0, rolledBack)}, checker.Report{Phantom: 1}},
		"corruption": {[]batch{commit(a0, a1, b0, b1, altered)}, checker.Report{Corrupt: 1, Lost: 1}},
	}
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		producer := k.Client(kgo.TransactionalID(rig.Name("planter")))
		for name, c := range cases {
			topics := []string{k.Topic(1), k.Topic(1)}
			for _, batch := range c.batches {
				require.NoError(t, producer.BeginTransaction())
				for _, event := range batch.events {
					value, err := json.Marshal(event)
					require.NoError(t, err)
					record := &kgo.Record{Topic: topics[event.Index], Key: []byte(event.Key), Value: value}
					require.NoError(t, producer.ProduceSync(t.Context(), record).FirstErr())
				}
				require.NoError(t, producer.EndTransaction(t.Context(), batch.end))
			}

			judge := checker.New()
			consumer, err := checker.Consume(topics, judge.Observe, kgo.SeedBrokers(k.Seeds...))
			require.NoError(t, err)
			require.NoError(t, consumer.CatchUp(t.Context()))
			consumer.Close()
			report := judge.Report(ledger)
			require.Equal(t, name == "none", report.Err() == nil, name)
			report.Examples, c.want.Events, c.want.Transactions, c.want.Producers = nil, 5, 3, 1
			require.Equal(t, c.want, report, name)
		}
	})
}
