package operating_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/verify"
)

type parkedList struct {
	Total        int
	Transactions []admin.Parked
}

// parkTwo parks transaction 2 for a missing topic, and 3 behind it. Event 4 overtakes them.
func parkTwo(s *site) (good, missing string, relay *rig.Relay) {
	good, missing = s.kafka.Topic(1), s.kafka.TopicName()
	s.enqueue(good+" k first", missing+" \x1b[2J secret")
	relay = s.startRelay()
	s.await("the parking", "parked_transactions = 1")
	s.enqueue(good + " k second")
	s.enqueue(good + " other free")
	s.await("two parked transactions", "parked_transactions = 2 AND backlog = 0")
	return good, missing, relay
}

func TestParkedListShowAndRetry(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.Equal(t, parkedList{Transactions: []admin.Parked{}}, ask[parkedList](s, 0, "parked", "list"))
	good, missing, _ := parkTwo(s)

	list := ask[parkedList](s, 0, "parked", "list").Transactions
	require.Len(t, list, 2)
	require.ElementsMatch(t, []string{good, missing}, list[0].Topics)
	require.Contains(t, list[0].Reason, missing)
	require.Equal(t, []int64{2, 2, 3, 2}, []int64{list[0].ID, list[0].Events, list[1].ID, list[1].Behind})
	require.Contains(t, s.run(0, "parked", "list", "--limit", "1"), "and 1 more")

	shown := s.run(0, "parked", "show", "2")
	require.Contains(t, shown, `\x1b[2J`, "a key cannot act on the terminal")
	require.NotContains(t, shown+s.run(0, "parked", "show", "2", "--json"), "secret")
	require.Contains(t, s.run(0, "parked", "show", "2", "--payloads"), "secret")
	require.Contains(t, s.run(1, "parked", "show", "4"), "no parked transaction has the id 4")

	found := s.examine(1)
	found.require("parked", "fault", missing)
	found.require("topics", "fault", "do not exist: "+missing)
	require.EqualValues(t, 3, ask[verify.Report](s, 0, "verify").Skipped.Parked)

	s.kafka.CreateTopic(missing, 1)
	s.run(0, "parked", "retry")
	require.Equal(t, 1, s.Int("SELECT parked_revision FROM outbox.state"))
	s.await("the release", "parked_events = 0")
	require.Equal(t, []string{"free", "first", "second"}, rig.Values(s.records(good)))
	report := ask[verify.Report](s, 0, "verify")
	require.Equal(t, []int64{4, 0}, []int64{report.Events, report.Overlapping})

	// The same records, but for one that has overtaken a parked event of its key.
	records := s.records(good)
	s.kafka.DeleteRecords(good, -1)
	s.produce(records[0], records[2], records[1])
	require.Equal(t, map[verify.Verdict][]int64{verify.Reordered: {1}}, verdicts(ask[verify.Report](s, 1, "verify")))
}

func TestRedirectReleasesAndTheRingAgrees(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	good, missing, _ := parkTwo(s)
	target := s.kafka.Topic(2)
	require.Contains(t, s.run(2, "parked", "redirect", "--from", missing, "--to", "no spaces"), "not a legal Kafka topic name")
	require.Contains(t, s.run(2, "parked", "redirect", "--from", missing, "--to", s.checkpointTopic()), "belongs to the relay")
	require.Contains(t, s.run(1, "parked", "redirect", "--from", missing, "--to", target, "3"), "no parked transaction 3 has")

	s.run(0, "parked", "redirect", "--from", missing, "--to", target, "--partition", "7")
	s.await("the new reason", "(SELECT reason LIKE '%partition%' FROM outbox.parked WHERE id = 2)")
	s.examine(1).require("topics", "fault", target+"/7")

	require.Equal(t, map[string]int{"transactions": 1, "events": 1}, ask[map[string]int](s, 0, "parked", "redirect", "--from", target, "--to", target))
	s.await("the release", "parked_events = 0")
	require.Equal(t, []string{"secret"}, rig.Values(s.records(target)))
	require.Equal(t, []string{"free", "first", "second"}, rig.Values(s.records(good)))
	require.EqualValues(t, 4, ask[verify.Report](s, 0, "verify").Events)
	require.Zero(t, s.Int("SELECT scheduled FROM outbox.status"))
}

func TestDiscardDropsAWholeTransactionAndFreesThoseBehind(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	good, _, _ := parkTwo(s)
	require.Contains(t, s.run(1, "parked", "discard", "2,", "99"), "no parked transaction has the id 99")
	require.Equal(t, 3, s.Int("SELECT count(*) FROM outbox.parked_events"), "all or none")

	require.Equal(t, map[string]int{"transactions": 1, "events": 2}, ask[map[string]int](s, 0, "parked", "discard", "2"))
	s.await("the release", "parked_events = 0")
	require.Equal(t, admin.Skipped{Discarded: 2}, ask[verify.Report](s, 0, "verify").Skipped)
	require.Contains(t, s.run(0, "replay", "--all"), "2 discarded")
	require.Equal(t, []string{"free", "second", "second", "free"}, rig.Values(s.records(good)))
}

func TestATransactionInDoubtCannotBeChanged(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	good, _, relay := parkTwo(s)
	require.Zero(t, relay.Stop())
	for _, doubt := range []string{"release_counter = counter + 1000", "release_counter = NULL, counter = counter + 1000"} {
		s.Exec("UPDATE outbox.parked_transactions SET " + doubt + " WHERE id = 2")
		for _, call := range []string{"discard_parked('{2,3}')", "redirect_parked('{2}', '" + good + "', 'b')", "erase_parked('" + good + "', 'k')"} {
			_, err := s.Pool.Exec(t.Context(), "SELECT outbox."+call)
			require.ErrorContains(t, err, "OX005", call)
		}
	}
	require.Equal(t, 2, s.Int("SELECT count(*) FROM outbox.parked_events WHERE topic = $1", good))
}

// The slow part of a change comes before the state row's lock, so a release can begin in the middle of it.
func TestAChangeLeavesTheLeaseAloneAndYieldsToARelease(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	parkTwo(s)
	slow := s.Begin()
	_, err := slow.Exec(t.Context(), "SELECT FROM outbox.parked_events FOR UPDATE")
	require.NoError(t, err)
	outcome := make(chan error, 1)
	go func() {
		_, err := s.Pool.Exec(t.Context(), "SELECT outbox.discard_parked('{2}')")
		outcome <- err
	}()
	s.await("the discard to wait", "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%discard%')")
	revision := s.Int("SELECT revision FROM outbox.state")
	rig.Eventually(t, "a renewal", func() bool { return s.Int("SELECT revision FROM outbox.state") > revision })

	s.Exec("UPDATE outbox.parked_transactions SET release_counter = counter + 1000 WHERE id = 2")
	require.NoError(t, slow.Rollback(t.Context()))
	require.Regexp(t, "OX005|55P03", <-outcome)
	require.Equal(t, 3, s.Int("SELECT count(*) FROM outbox.parked_events"))
}

func TestRedirectKeepsOneEventToAnIdempotencyKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	missing, stillMissing, taken, same := s.kafka.TopicName(), s.kafka.TopicName(), s.kafka.Topic(1), s.kafka.Topic(1)
	const enqueue = "SELECT outbox.enqueue($1, 'k', $2::text, idempotency_key => 'pay-1')"
	s.Exec(enqueue, missing, "parked")
	s.Exec(enqueue, taken, "another")
	s.Exec(enqueue, same, "parked")
	s.startRelay()
	s.await("the parking", "parked_transactions = 1 AND backlog = 0")

	require.Contains(t, s.run(1, "parked", "redirect", "--from", missing, "--to", taken), "idempotency key of event 1 names another event")
	require.Equal(t, missing, rig.Value[string](s.Database, "SELECT topic FROM outbox.parked_events"))

	s.run(0, "parked", "redirect", "--from", missing, "--to", stillMissing)
	require.False(t, rig.Value[bool](s.Database, enqueue, stillMissing, "parked"), "the key is claimed, with the event's content")
	_, err := s.Pool.Exec(t.Context(), enqueue, stillMissing, "another")
	require.ErrorContains(t, err, "23505")

	s.run(0, "parked", "redirect", "--from", stillMissing, "--to", same)
	s.await("the release", "parked_events = 0")
}
