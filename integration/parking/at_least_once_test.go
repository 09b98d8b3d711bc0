package parking

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

const atLeastOnce = "RELAY_AT_LEAST_ONCE=true"

func TestAtLeastOnceLosesNothingAndUsesNoTransaction(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic, network := k.Topic(3), k.Proxy()
	var transactional atomic.Int32
	network.Intercept(func(request proxy.Request) proxy.Verdict {
		if request.Key == kmsg.EndTxn || request.Key == kmsg.AddPartitionsToTxn || request.Key == kmsg.CreateTopics {
			transactional.Add(1)
		}
		return proxy.Pass
	})
	w, seen := rig.NewWorkload(t, db, topic), k.Collect(topic)
	env := rig.Env(db.URL, []string{network.Addr()}, atLeastOnce)
	stop := w.Start(4)
	for range 2 {
		relay := rig.StartRelay(t, env)
		relay.WaitLog("leading")
		seen.Wait(len(seen.Records()) + 300)
		relay.Kill()
	}
	stop()
	relay := rig.StartRelay(t, env)
	report := w.Check(k)
	require.Zero(t, report.Lost+report.Phantom+report.Corrupt, report)
	require.Zero(t, transactional.Load())

	// A clean stop repeats nothing, whichever mode comes next.
	rig.Eventually(t, "the mirror", func() bool { return db.Int(`SELECT count(*) FROM outbox.pending`) == 0 })
	for _, next := range [][]string{rig.Env(db.URL, k.Seeds), env, rig.Env(db.URL, k.Seeds)} {
		require.Zero(t, relay.Stop())
		before := len(seen.Drain())
		w.Commit("k", 3)
		relay = rig.StartRelay(t, next)
		seen.Wait(before + 3)
		require.Len(t, seen.Drain(), before+3)
	}
}

func TestAtLeastOnceParksAndKeepsAKeysOrder(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic := k.Topic(1, "max.message.bytes=2000")
	db.Exec(`SELECT outbox.enqueue($1, 'k', '1'), outbox.enqueue($1, 'k', '2' || `+fmt.Sprintf(noise, 500)+`)`, topic)
	db.Exec(`SELECT outbox.enqueue($1, 'k', '3')`, topic)
	rig.StartRelay(t, rig.Env(db.URL, k.Seeds, atLeastOnce))
	waitParked(t, db, 2)
	k.ConfigureTopic(topic, "max.message.bytes", "100000")
	waitParked(t, db, 0)

	var firstSightings []byte
	for _, record := range k.Collect(topic).Drain() {
		if !slices.Contains(firstSightings, record.Value[0]) {
			firstSightings = append(firstSightings, record.Value[0])
		}
	}
	require.Equal(t, "123", string(firstSightings))
}

func TestTheRelayNeverFallsBackToAtLeastOnce(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	cluster.ControlKey(kmsg.InitProducerID.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
		response.ErrorCode = kerr.UnsupportedVersion.Code
		return response, nil, request.(*kmsg.InitProducerIDRequest).TransactionalID != nil
	})
	db.Exec(`SELECT outbox.enqueue('events', 'k', 'v')`)

	refused := rig.Run(t, rig.Env(db.URL, cluster.ListenAddrs()), "run")
	require.Equal(t, 1, refused.ExitCode)
	require.Contains(t, refused.Stderr, "do not support transactions")
	require.Contains(t, refused.Stderr, "RELAY_AT_LEAST_ONCE")
	require.Equal(t, 1, db.Int(`SELECT count(*) FROM outbox.pending`))

	rig.StartRelay(t, rig.Env(db.URL, cluster.ListenAddrs(), atLeastOnce))
	require.Equal(t, []string{"v"}, rig.Values(rig.KafkaAt(t, cluster.ListenAddrs()).Collect("events").Wait(1)))
}
