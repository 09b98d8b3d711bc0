package history

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

const republishing = "Kafka lost commits"

// A loss is a scenario in three acts. It calls backUp, and then restore, which loses what Kafka took between the two.
type loss func(s *scene, backUp, restore func())

// TestAnotherKafka has all the scenarios that need a cluster of their own, since one is slow to start.
// It is the oldest version, whose producers keep their epoch, so that a relay gets the least sign of a loss.
func TestAnotherKafka(t *testing.T) {
	t.Parallel()
	cluster := rig.StartKafka(t, servers.KafkaOptions{Version: servers.OldestKafka})
	broker := cluster.Brokers[0]
	data, backup := filepath.Join(broker.Dir(), "data"), filepath.Join(broker.Dir(), "backup")
	losses := map[string]loss{
		"commits lost under a running relay":   lossUnderARunningRelay,
		"commits lost while no relay runs":     lossWhileNoRelayRuns,
		"commits lost after their retention":   lossAfterRetention,
		"commits lost after a discard":         lossAfterADiscard,
		"the wrong cluster, and then for good": wrongCluster,
	}

	// These subtests wait for each other, so they run outside the limit on parallel tests.
	var readyForBackUp, readyForRestore, subtests sync.WaitGroup
	backedUp, restored := make(chan struct{}), make(chan struct{})
	for name, scenario := range losses {
		readyForBackUp.Add(1)
		readyForRestore.Add(1)
		first, second := sync.OnceFunc(readyForBackUp.Done), sync.OnceFunc(readyForRestore.Done)
		subtests.Go(func() {
			defer first()
			defer second()
			t.Run(name, func(t *testing.T) {
				scenario(newScene(t, rig.NewOutbox(t), rig.KafkaAt(t, cluster.Seeds())),
					func() { first(); <-backedUp }, func() { second(); <-restored })
			})
		})
	}
	defer subtests.Wait()
	defer close(restored)

	readyForBackUp.Wait()
	broker.Freeze()
	err := exec.Command("cp", "-R", data, backup).Run()
	broker.Thaw()
	close(backedUp)
	require.NoError(t, err)

	readyForRestore.Wait()
	broker.Kill()
	require.NoError(t, os.RemoveAll(data))
	require.NoError(t, os.Rename(backup, data))
	require.NoError(t, broker.Start(t.Context()))
	require.NoError(t, cluster.Ready(t.Context()))
}

func lossUnderARunningRelay(s *scene, backUp, restore func()) {
	relay := s.relay()
	s.publish()
	backUp()
	s.publish()
	restore()
	s.Run(2, 20)
	relay.WaitLog(republishing)
	s.requireExactlyOnce()
}

func lossWhileNoRelayRuns(s *scene, backUp, restore func()) {
	relay := s.relay()
	late := s.openLate()
	backUp()
	require.NoError(s.t, late.Commit(s.t.Context()))
	s.publish()
	require.Zero(s.t, relay.Stop())
	restore()
	s.relay().WaitLog(republishing)
	s.requireExactlyOnce()
}

func lossAfterRetention(s *scene, backUp, restore func()) {
	relay := s.relay("RELAY_RETENTION=1s")
	s.publish()
	backUp()
	// These are gone for good, so the ledger is not told of them.
	s.DB.Exec("SELECT outbox.enqueue($1, 'key'::text, 'expired'::text)", s.Topics[0])
	s.DB.Await("retention to pass the events", "NOT EXISTS (SELECT FROM outbox.events)")
	s.DB.Exec("SELECT outbox.configure(retention_paused => true)")
	s.publish()
	require.Zero(s.t, relay.Stop())
	restore()

	requireStop(s.t, s.relay(), "commits were lost in Kafka", "no longer kept", repairCheckpoint, "`relay verify`")
	s.command("repair", "checkpoint")
	require.Equal(s.t, 1, rig.Run(s.t, s.env(), "verify").ExitCode)
	s.command("replay", "--all")
	s.relay()
	s.requireExactlyOnce()
}

func lossAfterADiscard(s *scene, backUp, restore func()) {
	relay := s.relay()
	s.publish()
	backUp()
	refused := s.kafka.TopicName()
	s.DB.Exec("SELECT outbox.enqueue($1, 'key'::text, 'a mistake'::text)", refused)
	s.DB.Await("the parking", "EXISTS (SELECT FROM outbox.parked)")
	s.command("parked", "discard", "--all")
	require.Zero(s.t, relay.Stop())
	restore()

	s.kafka.CreateTopic(refused, 1)
	requireStop(s.t, s.relay(), "commits were lost in Kafka", repairCheckpoint)
	s.command("repair", "checkpoint")
	s.command("replay", "--topic", refused)
	s.relay()
	s.requireExactlyOnce()
	require.Empty(s.t, rig.Values(s.kafka.Collect(refused).Drain()), "what an operator had discarded was published")
}

// wrongCluster points a database that publishes to the shared cluster at another, by mistake and then for good.
func wrongCluster(other *scene, backUp, restore func()) {
	t := other.t
	backUp()
	s := newScene(t, other.DB, rig.SharedKafka(t))
	s.leaveWork()
	queued := s.queued()
	requireStop(t, other.relay(), "these brokers are of the cluster", "correct RELAY_BROKERS")
	require.Equal(t, queued, s.queued())
	restore()
	relay := s.relay()
	s.requireExactlyOnce()
	require.Zero(t, relay.Stop())

	other.DB.Exec("TRUNCATE workload.ledger")
	other.Run(2, 20)
	requireStop(t, other.relay(), repairCheckpoint)
	other.command("repair", "checkpoint")
	other.relay()
	other.requireExactlyOnce()
}
