package operating_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/admin"
)

func TestNothingIsPublishedBetweenPauseAndResume(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	w := rig.NewWorkload(t, s.Database, s.kafka.Topic(2))
	first := s.startRelay()
	stopWriters := w.Start(2)
	consumer := s.kafka.Collect(w.Topics...)
	consumer.Wait(10)

	require.Equal(t, "paused", ask[admin.StatusReport](s, 0, "pause").Activity)
	published := len(consumer.Drain())
	require.Zero(t, first.Stop())
	s.startRelay()
	s.await("the next leader to pause, beside a backlog", "activity = 'paused' AND backlog > 20")
	stopWriters()
	require.Len(t, consumer.Drain(), published)

	require.Equal(t, "publishing", ask[admin.StatusReport](s, 0, "resume").Activity)
	w.Verify(s.kafka)
}

func TestPauseSaysWhenTheLeaderHasNotConfirmed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec("SELECT outbox.acquire_lease('stuck', gen_random_uuid(), 0, false, '1 hour')")
	require.Contains(t, s.run(1, "pause", "--wait", "200ms"), "the leader stuck is still recovering")
	require.True(t, ask[admin.StatusReport](s, 0, "status").Paused)
}

func TestPausedRetentionKeepsEventsWhilePublishingGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	require.Contains(t, s.run(0, "pause", "--retention"), "No relay is running")
	s.enqueue(topic + " k v")
	s.startRelay("RELAY_RETENTION=1s")
	s.await("the slot to outlive its retention", "EXISTS (SELECT FROM outbox.published_slots WHERE since < now() - interval '2 seconds')")
	require.Len(t, s.records(topic), 1)
	require.Equal(t, 1, s.Int("SELECT count(*) FROM outbox.events"))

	s.run(0, "resume", "--retention")
	s.await("an empty ring", "NOT EXISTS (SELECT FROM outbox.events)")
}

func TestRepairCheckpointGoesOnAfterTheTopicIsDeleted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	w := rig.NewWorkload(t, s.Database, s.kafka.Topic(1))
	relay := s.startRelay()
	w.Commit("k", 2)
	s.settle()
	require.Contains(t, s.run(1, "repair", "checkpoint"), "holds the lease")
	require.Zero(t, relay.Stop())

	s.deleteTopic(s.checkpointTopic())
	w.Commit("k", 1)
	require.Equal(t, 1, rig.StartRelay(t, s.relayEnv).Wait())
	require.Contains(t, s.run(1, "status"), "relay repair checkpoint")
	found := s.examine(1)
	found.require("leader", "fault", "checkpoint")
	found.require("checkpoint-topic", "fault", "is gone")

	require.Equal(t, map[string]int{"last_relayed_id": 2}, ask[map[string]int](s, 0, "repair", "checkpoint"))
	s.startRelay()
	w.Verify(s.kafka)
}

func TestRepairCheckpointIsRefusedAfterAStopWithAnotherRemedy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.Zero(t, s.startRelay().Stop())
	s.Exec("UPDATE outbox.relay_state SET fault = 'SASL_AUTHENTICATION_FAILED; check the password'")
	require.Contains(t, s.run(1, "repair", "checkpoint"), "nothing to repair")
	require.True(t, rig.Value[bool](s.Database, "SELECT identity IS NOT NULL FROM outbox.state"))
}

func TestRepairIDsPublishesStrandedEvents(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	s.Exec("SELECT setval('outbox.event_id', 100)")
	s.enqueue(topic + " k first")
	relay := s.startRelay()
	s.settle()
	require.Zero(t, relay.Stop())

	// As after a move to another cluster that left the sequence behind.
	s.Exec("SELECT setval('outbox.event_id', 1); UPDATE outbox.relay_state SET system_id = 1")
	s.enqueue(topic + " k second")
	s.examine(1).require("history", "fault", "1 unpublished events look published")

	require.Equal(t, map[string]int{"renumbered": 1}, ask[map[string]int](s, 0, "repair", "ids"))
	s.startRelay()
	require.Equal(t, []string{"first", "second"}, rig.Values(s.kafka.Collect(topic).Wait(2)))
}
