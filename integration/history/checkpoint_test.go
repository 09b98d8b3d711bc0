package history

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outboxrelay/outbox-relay/integration/rig"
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
