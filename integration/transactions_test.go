package integration

import (
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestLostAndWrongReplies(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		_, p := s.proxiedRelay()
		s.verifyFlowing()
		for _, fault := range []struct {
			key     kmsg.Key
			verdict proxy.Verdict
		}{
			{kmsg.EndTxn, proxy.DropReply},
			{kmsg.EndTxn, proxy.DropRequest},
			{kmsg.EndTxn, proxy.DenyCommit},
			{kmsg.Produce, proxy.DropReply},
		} {
			caught, release := trap(t, p, fault.key, fault.verdict)
			release()
			s.Commit("in doubt", 4)
			caught()
			s.verifyFlowing()
		}
	})
}

// Under transaction version 1, the broker cannot tell a stale EndTxn from a
// fresh one of the same epoch, and would commit half of a later transaction.
func TestLateDuplicateEndTxnTearsNothing(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		_, p := s.proxiedRelay()
		s.verifyFlowing()
		caught, release := trap(t, p, kmsg.EndTxn, proxy.DropRequest)
		release()
		s.Commit("resent", 2)
		stale := caught()
		s.verify()

		var produces atomic.Int32
		delivered := make(chan error, 1)
		p.Intercept(func(request proxy.Request) proxy.Verdict {
			if request.Key == kmsg.Produce && len(request.Frame) > 2000 && produces.Add(1) == 2 {
				delivered <- deliver(s.kafka.Seeds[0], stale)
			}
			return proxy.Pass
		})
		s.Commit("many requests long", 30_000)
		s.verifyFlowing()
		require.Len(t, delivered, 1, "the stale EndTxn must land inside the large transaction")
		require.NoError(t, <-delivered)
	})
}

func deliver(broker string, request proxy.Request) error {
	conn, err := net.Dial("tcp", broker)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(request.Frame); err != nil {
		return err
	}
	_, err = proxy.ReadFrame(conn)
	return err
}

func TestForeignTransactionOnTheCheckpointPartition(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		relay := s.relay()
		s.verifyFlowing()
		foreign := s.kafka.Client(kgo.TransactionalID(rig.Name("foreign")), kgo.TransactionTimeout(2*rig.Patience))
		require.NoError(t, foreign.BeginTransaction())
		record := &kgo.Record{Topic: "outbox-relay." + s.DB.Name, Key: []byte("foreign"), Value: []byte("{}")}
		require.NoError(t, foreign.ProduceSync(t.Context(), record).FirstErr())

		// These checkpoints lie above the last stable offset.
		s.verifyFlowing()
		relay.Kill()
		s.expireLease()

		// The successor may read past the open transaction, or wait for its end.
		p := s.kafka.Proxy()
		var fetches atomic.Int32
		p.Intercept(func(request proxy.Request) proxy.Verdict {
			if request.Key == kmsg.Fetch {
				fetches.Add(1)
			}
			return proxy.Pass
		})
		successor := s.relayThrough(p)
		rig.Eventually(t, "a recovery beside the open transaction", func() bool {
			return fetches.Load() > 2 || strings.Contains(successor.Log(), leading)
		})
		require.NoError(t, foreign.EndTransaction(t.Context(), kgo.TryCommit))
		s.verifyFlowing()
	})
}

func TestTransactionalIDExpiresWhileIdle(t *testing.T) {
	t.Parallel()
	for _, version := range []int{1, 2} {
		t.Run("v"+strconv.Itoa(version), func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartKafka(t, servers.KafkaOptions{TransactionVersion: version, Properties: map[string]string{
				"transactional.id.expiration.ms":                             "2000",
				"transaction.remove.expired.transaction.cleanup.interval.ms": "200",
			}})
			s := newScene(t, rig.NewOutbox(t), requireProtocol(t, rig.KafkaAt(t, cluster.Seeds()), version))
			s.relay()
			s.verifyFlowing()

			id := rig.Value[string](s.DB, "SELECT format('outbox-relay.%s.%s', name, identity) FROM outbox.state")
			state := func() error {
				described, err := s.kafka.Admin.DescribeTransactions(t.Context(), id)
				require.NoError(t, err)
				return described[id].Err
			}
			rig.Eventually(t, "the id to expire", func() bool { return state() != nil })
			require.ErrorIs(t, state(), kerr.TransactionalIDNotFound)

			s.Run(2, 10)
			require.GreaterOrEqual(t, s.Verify(s.kafka).Producers, 2, "an expired id comes back as a new producer")
		})
	}
}

func TestStagingAndProductionShareACluster(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) {
		production := newScene(t, rig.NewOutbox(t), k)
		other := rig.StartPostgres(t, servers.PostgresOptions{})
		rig.Connect(t, other.URL("postgres")).Exec("CREATE DATABASE " + production.DB.Name)
		staging := newScene(t, rig.Connect(t, other.URL(production.DB.Name)).Migrate(), k)

		// The second round recovers from the checkpoint topic that they share.
		for range 2 {
			relays := []*rig.Relay{production.relay(), staging.relay()}
			for _, relay := range relays {
				relay.WaitLog(leading)
			}
			leases := []string{production.lease(), staging.lease()}
			production.verifyFlowing()
			staging.verifyFlowing()
			require.Equal(t, leases, []string{production.lease(), staging.lease()}, "neither may fence the other")
			for _, relay := range relays {
				require.Zero(t, relay.Stop())
				require.NotContains(t, relay.Log(), "history changed")
			}
		}
	})
}
