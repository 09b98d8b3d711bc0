package parking

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestOnABrokerWithOtherSettings(t *testing.T) {
	t.Parallel()
	broker := rig.StartKafka(t, servers.KafkaOptions{Properties: map[string]string{
		"transaction.max.timeout.ms": "8000", "auto.create.topics.enable": "true"}})

	// slowly relays a transaction of the given number of full batches, each of which takes half a second while slow is set.
	slowly := func(t *testing.T, batches int) (*rig.Database, *rig.Relay, *rig.Collector, *atomic.Bool) {
		db, k := rig.NewOutbox(t), rig.KafkaAt(t, broker.Seeds())
		topic, network := k.Topic(1), k.Proxy()
		var slow atomic.Bool
		slow.Store(true)
		network.Intercept(func(request proxy.Request) proxy.Verdict {
			if request.Key == kmsg.Produce && len(request.Frame) > 10_000 && slow.Load() {
				time.Sleep(500 * time.Millisecond)
			}
			return proxy.Pass
		})
		db.Exec(`SELECT outbox.enqueue($1, 'big', repeat('x', 1000000)) FROM generate_series(1, $2)`, topic, batches)
		db.Exec(`SELECT outbox.enqueue($1, 'other', 'small')`, topic)
		relay := rig.StartRelay(t, rig.Env(db.URL, []string{network.Addr()}, "RELAY_TRANSACTION_TIMEOUT=4s"))
		return db, relay, k.Collect(topic), &slow
	}

	t.Run("a transaction that outlasts the timeout gets a longer one", func(t *testing.T) {
		t.Parallel()
		db, relay, seen, _ := slowly(t, 8)
		relay.WaitLog("still being sent at its timeout")
		require.Equal(t, "small", string(seen.Wait(9)[8].Value))
		require.Len(t, seen.Drain(), 9)
		require.Zero(t, parked(db))
	})

	t.Run("one that outlasts the broker's maximum is parked", func(t *testing.T) {
		t.Parallel()
		db, _, seen, slow := slowly(t, 20)
		waitParked(t, db, 1)
		require.Contains(t, rig.Value[string](db, `SELECT reason FROM outbox.parked`), "longest transaction timeout, 8s")
		require.Equal(t, []string{"small"}, rig.Values(seen.Wait(1)))
		slow.Store(false)
		db.Exec(`SELECT outbox.retry_parked()`)
		waitParked(t, db, 0)
		require.Len(t, seen.Drain(), 21)
	})

	t.Run("the default timeout is lowered, and topics are created on demand", func(t *testing.T) {
		t.Parallel()
		db, k := rig.NewOutbox(t), rig.KafkaAt(t, broker.Seeds())
		w := rig.NewWorkload(t, db, k.TopicName(), k.TopicName())
		w.Run(2, 20)
		rig.StartRelay(t, rig.Env(db.URL, k.Seeds))
		rig.Eventually(t, "the backlog to go", func() bool { return db.Int(`SELECT count(*) FROM outbox.pending`) == 0 })
		verifyBesideParking(t, w, k)
	})
}
