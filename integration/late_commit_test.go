package integration

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/replay"
)

// delayFirstCommit returns a proxy that keeps the first EndTxn back, so that the
// client resends it, and delivers it just before the first abort. The flag is set once it has.
func delayFirstCommit(k *rig.Kafka) (*proxy.Kafka, *atomic.Bool) {
	p := k.Proxy()
	var stale atomic.Pointer[proxy.Request]
	var delivered atomic.Bool
	p.Intercept(func(request proxy.Request) proxy.Verdict {
		if request.Key != kmsg.EndTxn {
			return proxy.Pass
		}
		if stale.CompareAndSwap(nil, &request) {
			return proxy.DropRequest
		}
		aborts := request.Frame[len(request.Frame)-2] == 0 // only an empty list of tags follows the verdict
		if aborts && !delivered.Load() {
			delivered.Store(deliver(k.Seeds[0], *stale.Load()) == nil)
		}
		return proxy.Pass
	})
	return p, &delivered
}

func TestALateCommitCannotEndTheNextTransactionOfATransform(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		input, output := k.Topic(1), k.Topic(1)
		require.NoError(t, k.Client().ProduceSync(t.Context(),
			&kgo.Record{Topic: input, Value: []byte("first")}, &kgo.Record{Topic: input, Value: []byte("second")}).FirstErr())
		p, delivered := delayFirstCommit(k)
		var next atomic.Int64
		config := dedupe.Config{
			Brokers: []string{p.Addr()}, Group: rig.Name("group"), Topics: []string{input}, BatchSize: 1,
			MaxBackoff: 300 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			Hooks: dedupe.Hooks{OnCommit: func(c dedupe.Commit) { next.Store(c.NextOffset) }},
		}
		var member sync.WaitGroup
		t.Cleanup(member.Wait)
		member.Go(func() {
			if err := dedupe.Transform(t.Context(), config, func(_ context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
				outputs := []*kgo.Record{{Topic: output, Value: rec.Value}}
				if rec.Offset == 1 && !delivered.Load() {
					outputs = append(outputs, &kgo.Record{Topic: output, Value: make([]byte, 2<<20)}) // refused, which aborts
				}
				return outputs, nil
			}); err != nil {
				t.Error(err)
			}
		})
		rig.Eventually(t, "both inputs to commit", func() bool { return next.Load() == 2 })
		require.True(t, delivered.Load())
		require.Equal(t, []string{"first", "second"}, rig.Values(k.Collect(output).Drain()))
	})
}

func TestALateCommitCannotEndTheNextTransactionOfAReplay(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		const page = 5000 // events, which make the first Kafka transaction
		db, topic, narrow := rig.NewOutbox(t), k.Topic(1), k.Topic(1, "max.message.bytes=100000")
		db.Exec("SELECT outbox.enqueue($1, 'k', ''::text) FROM generate_series(1, $2::integer)", topic, page)
		db.Exec("SELECT outbox.enqueue($1, 'k', 'half'::text), outbox.enqueue($1, 'k', repeat('x', 200000))", topic)
		rig.StartRelay(t, rig.Env(db.URL, k.Seeds))
		rig.Eventually(t, "an empty backlog", func() bool { return db.Int("SELECT backlog FROM outbox.status") == 0 })

		p, delivered := delayFirstCommit(k)
		report, err := replay.Run(t.Context(), db.Pool, replay.Config{
			To: narrow, KafkaOptions: []kgo.Opt{kgo.SeedBrokers(p.Addr())}, TransactionTimeout: time.Minute, Progress: func(string, int64, int64) {}})
		require.ErrorContains(t, err, "MESSAGE_TOO_LARGE")
		require.True(t, delivered.Load())
		require.Equal(t, []int{page, page}, []int{int(report.Events), len(k.Collect(narrow).Drain())})
	})
}
