package history

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

const repairCheckpoint = "`relay repair checkpoint`"

func (s *scene) checkpointTopic() string { return kafka.CheckpointTopic(s.DB.Name) }

func (s *scene) deleteCheckpointTopic() {
	_, err := s.kafka.Admin.DeleteTopic(s.t.Context(), s.checkpointTopic())
	require.NoError(s.t, err)
	rig.Eventually(s.t, "the topic to go", func() bool {
		ends, err := s.kafka.Admin.ListEndOffsets(s.t.Context(), s.checkpointTopic())
		return err == nil && ends.Error() != nil
	})
}

func (s *scene) emptyCheckpointTopic() {
	ctx, admin := s.t.Context(), s.kafka.Admin
	_, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact,delete")}}, s.checkpointTopic())
	require.NoError(s.t, err)
	rig.Eventually(s.t, "the records to go", func() bool {
		ends, err := admin.ListEndOffsets(ctx, s.checkpointTopic())
		require.NoError(s.t, err)
		deleted, err := admin.DeleteRecords(ctx, ends.Offsets())
		return err == nil && deleted.Error() == nil
	})
}

func TestCheckpointIsGone(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*scene){
		"deleted": (*scene).deleteCheckpointTopic,
		"emptied": (*scene).emptyCheckpointTopic,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
			s.leaveWork()
			lose(s)
			// A supervisor's restart must not turn the loss into a first start.
			for range 2 {
				requireStop(t, s.relay(), "deleted or emptied", repairCheckpoint)
			}
			require.Contains(t, rig.Value[string](s.DB, "SELECT fault FROM outbox.status"), repairCheckpoint)
			s.command("repair", "checkpoint")
			s.relay()
			s.requireExactlyOnce()
		})
	}
}

func TestCheckpointTopicIsDeletedUnderARunningRelay(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
	relay := s.relay()
	s.publish()
	require.Equal(t, 1, rig.Run(t, s.env(), "repair", "checkpoint").ExitCode, "a repair beside a healthy relay")

	s.deleteCheckpointTopic()
	s.Run(2, 20)
	requireStop(t, relay, "deleted or emptied", repairCheckpoint)
	s.command("repair", "checkpoint")
	s.relay()
	s.requireExactlyOnce()
}

func TestRepairRepeatsOnlyWhatTheDatabaseHadNotRecorded(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
	relay := s.relay()
	s.publish()
	release := s.holdMirror()
	s.Run(2, 20)
	s.awaitKafka()
	relay.Kill()
	release()
	repeats := s.queued()
	require.Positive(t, repeats)

	s.deleteCheckpointTopic()
	requireStop(t, s.relay(), repairCheckpoint)
	s.command("repair", "checkpoint")
	s.relay()
	s.requireRepeats(0, repeats)
}

// TestAnotherKafka has all the scenarios that need a cluster of their own, since one is slow to start.
// It is the oldest version, whose producers keep their epoch, so that a relay gets the least sign of a loss.
func TestAnotherKafka(t *testing.T) {
	t.Parallel()
	cluster := rig.StartKafka(t, servers.KafkaOptions{Version: servers.OldestKafka})
	private := func() *scene { return newScene(t, rig.NewOutbox(t), rig.KafkaAt(t, cluster.Seeds())) }
	running, stopped, expired, discarded := private(), private(), private(), private()
	discardedRelay := discarded.relay()
	runningRelay, stoppedRelay, expiredRelay := running.relay(), stopped.relay(), expired.relay("RELAY_RETENTION=1s")
	scenes := []*scene{running, stopped, expired, discarded}
	for _, s := range scenes {
		s.publish()
	}
	late := stopped.openLate()

	broker := cluster.Brokers[0]
	data, backup := filepath.Join(broker.Dir(), "data"), filepath.Join(broker.Dir(), "backup")
	broker.Freeze()
	require.NoError(t, exec.Command("cp", "-R", data, backup).Run())
	broker.Thaw()

	require.NoError(t, late.Commit(t.Context()))
	for _, s := range scenes {
		s.publish()
	}
	refused := discarded.kafka.TopicName()
	discarded.DB.Exec("SELECT outbox.enqueue($1, 'key'::text, 'a mistake'::text)", refused)
	wrongCluster(t, cluster)
	discarded.await("the parking", "EXISTS (SELECT FROM outbox.parked)")
	discarded.command("parked", "discard", "--all")
	require.Zero(t, discardedRelay.Stop())
	expired.await("retention to pass the events", "NOT EXISTS (SELECT FROM outbox.events)")
	require.Zero(t, stoppedRelay.Stop())
	require.Zero(t, expiredRelay.Stop())

	broker.Kill()
	require.NoError(t, os.RemoveAll(data))
	require.NoError(t, os.Rename(backup, data))
	require.NoError(t, broker.Start(t.Context()))
	require.NoError(t, cluster.Ready(t.Context()))

	const republishing = "Kafka lost commits"
	stoppedRelay, expiredRelay = stopped.relay(), expired.relay()
	running.Run(2, 20)
	runningRelay.WaitLog(republishing)
	running.requireExactlyOnce()
	stoppedRelay.WaitLog(republishing)
	stopped.requireExactlyOnce()

	requireStop(t, expiredRelay, "commits were lost in Kafka", "no longer kept", repairCheckpoint)
	expired.command("repair", "checkpoint")
	kept := len(expired.kafka.Collect(expired.Topics...).Drain())
	require.Less(t, kept, expired.DB.Int("SELECT sum(events) FROM workload.ledger"))
	expired.DB.Exec("TRUNCATE workload.ledger")
	expired.Topics = []string{expired.kafka.Topic(1)}
	expired.relay()
	expired.requireExactlyOnce()

	discarded.kafka.CreateTopic(refused, 1)
	discarded.relay().WaitLog(republishing)
	discarded.requireExactlyOnce()
	require.Empty(t, rig.Values(discarded.kafka.Collect(refused).Drain()), "what an operator had discarded was published")
}

// wrongCluster points a database that publishes to the shared cluster at another, by mistake and then for good.
func wrongCluster(t *testing.T, other *servers.Kafka) {
	s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
	otherBrokers := "RELAY_BROKERS=" + strings.Join(other.Seeds(), ",")
	s.leaveWork()
	queued := s.queued()
	requireStop(t, s.relay(otherBrokers), "these brokers are of the cluster", "correct RELAY_BROKERS")
	require.Equal(t, queued, s.queued())
	relay := s.relay()
	s.requireExactlyOnce()
	require.Zero(t, relay.Stop())

	s.kafka = rig.KafkaAt(t, other.Seeds())
	for _, topic := range s.Topics {
		s.kafka.CreateTopic(topic, 1)
	}
	s.DB.Exec("TRUNCATE workload.ledger")
	s.Run(2, 20)
	requireStop(t, s.relay(), repairCheckpoint)
	s.command("repair", "checkpoint")
	relay = s.relay()
	s.requireExactlyOnce()
	require.Zero(t, relay.Stop())
}
