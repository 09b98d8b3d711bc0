package operating_test

import (
	"encoding/hex"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/verify"
)

// tablesWithAlice searches every table of the schema, so that a new one cannot be forgotten.
func (s *site) tablesWithAlice() (found []string) {
	for _, table := range rig.Value[[]string](s.Database, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'outbox'") {
		query := "SELECT count(*) FROM ONLY " + pgx.Identifier{"outbox", table}.Sanitize() + " AS r WHERE r::text ~ $1"
		if s.Int(query, "alice|"+hex.EncodeToString([]byte("alice"))) > 0 {
			found = append(found, table)
		}
	}
	return found
}

const enqueuePersonal = `SELECT outbox.enqueue($1, 'alice', 'alice''s address'::text, '{"user": "alice"}', 'alice-' || gen_random_uuid(), deliver_at => now() + $2::interval)`

func TestEraseRemovesPublishedEventsAndTheRelayGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic, other := s.kafka.Topic(1), s.kafka.Topic(1)
	relay := s.startRelay()
	s.enqueue(topic + " bob kept")
	s.Exec(enqueuePersonal, topic, "0") // the cursor's anchor
	s.settle()
	require.Equal(t, admin.EraseReport{DryRun: true, Finished: 1}, ask[admin.EraseReport](s, 0, "erase", "--topic", topic, "--key", "alice", "--dry-run"))
	require.Zero(t, ask[admin.EraseReport](s, 0, "erase", "--topic", other, "--key", "alice"))
	require.ElementsMatch(t, []string{"events_0", "idempotency_keys"}, s.tablesWithAlice())

	require.Equal(t, admin.EraseReport{Finished: 1}, ask[admin.EraseReport](s, 0, "erase", "--topic", topic, "--key-base64", "YWxpY2U="))
	require.Empty(t, s.tablesWithAlice())

	relay.Stop()
	s.startRelay()
	s.enqueue(topic + " bob next")
	s.settle()
	require.Zero(t, s.Int("SELECT forks FROM outbox.status"))
	require.Equal(t, admin.Skipped{Erased: 1}, ask[verify.Report](s, 0, "verify").Skipped)
	s.run(0, "replay", "--all")
	require.Equal(t, []string{"kept", "alice's address", "next", "kept", "next"}, rig.Values(s.records(topic)))
}

func TestEraseDropsUnpublishedEventsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic, good := s.kafka.TopicName(), s.kafka.Topic(1)
	relay := s.startRelay()
	s.enqueue(good+" k beside-parked", topic+" alice parked")
	s.await("the parking", "parked_events = 2")
	relay.Stop()
	s.enqueue(topic+" alice queued", good+" k beside-queued")
	s.Exec(enqueuePersonal, topic, "1 day")

	erase := []string{"erase", "--topic", topic, "--key", "alice"}
	require.Equal(t, admin.EraseReport{Refused: true, Queued: 1, Parked: 1, Scheduled: 1}, ask[admin.EraseReport](s, 1, erase...))
	require.ElementsMatch(t, []string{"events_0", "parked_events", "scheduled", "idempotency_keys"}, s.tablesWithAlice())

	require.Equal(t, admin.EraseReport{Queued: 1, Parked: 1, Scheduled: 1}, ask[admin.EraseReport](s, 0, append(erase, "--unpublished")...))
	require.Empty(t, s.tablesWithAlice())
	s.startRelay()
	s.await("the rest", "backlog = 0 AND parked_events = 0")
	require.Equal(t, []string{"beside-parked", "beside-queued"}, rig.Values(s.records(good)))
}

func TestEraseSparesAnEventThatCommitsWhileItRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	s.fill(topic, 6000) // more than a page
	late := s.Begin()
	_, err := late.Exec(t.Context(), enqueuePersonal, topic, "0")
	require.NoError(t, err)
	s.enqueue(topic + " alice published")
	relay := s.startRelay()
	s.settle()
	relay.Stop()

	committed := false
	report, err := admin.Erase(t.Context(), s.Pool, admin.Erasure{Topic: topic, Key: []byte("alice")}, func(string, int64, int64) {
		committed = committed || late.Commit(t.Context()) == nil
	})
	require.NoError(t, err)
	require.True(t, committed)
	require.Equal(t, admin.EraseReport{Finished: 1}, report)
	require.Equal(t, 1, s.Int("SELECT count(*) FROM outbox.pending WHERE key = 'alice'"))
}
