package operating_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/admin"
)

func TestStatusFollowsARelayFromBeforeItsBirthToAfterItsDeath(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	late := s.Begin()
	_, err := late.Exec(t.Context(), "SELECT outbox.enqueue($1, 'k', 'late'::text)", topic)
	require.NoError(t, err)
	s.enqueue(topic+" a 1", topic+" b 2")
	s.Exec("SELECT outbox.enqueue($1, 'k', 'later'::text, deliver_at => now() + interval '1 day')", topic)

	status := ask[admin.StatusReport](s, 0, "status")
	require.Positive(t, status.OldestPendingSeconds)
	require.Positive(t, status.DiskBytes)
	status.OldestPendingSeconds, status.DiskBytes = 0, 0
	require.Equal(t, admin.StatusReport{Activity: "stopped", Backlog: 2, Scheduled: 1}, status)

	relay := s.startRelay()
	s.settle()
	status = ask[admin.StatusReport](s.with("RELAY_DATABASE_URL="+s.As(s.relayRole)), 0, "status")
	require.NotEmpty(t, status.Leader)
	require.Equal(t, s.Name, status.Name)
	require.EqualValues(t, 3, status.LastRelayedID)
	require.Zero(t, status.OldestPendingSeconds)

	relay.Kill()
	require.NoError(t, late.Commit(t.Context()))
	s.await("the lease to run out", "leader IS NULL")
	text := s.run(0, "status")
	require.Regexp(t, `leader +none`, text)
	require.Regexp(t, `backlog +1 event, the oldest`, text, "its id is below the last relayed one")
}

func TestStatusReadsABoundedPartOfAnyBacklog(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec("SELECT * FROM outbox.status; ANALYZE") // plans and statistics of empty tables must not matter
	s.fill("orders", 100_000)

	status := ask[admin.StatusReport](s, 0, "status")
	require.True(t, status.BacklogIsEstimate)
	require.EqualValues(t, 100_000, status.Backlog)
	require.Contains(t, s.run(0, "status"), "about 100,000 events")

	const rowsRead = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname LIKE 'events\\__'"
	tx := s.Begin()
	var before, after int
	require.NoError(t, tx.QueryRow(t.Context(), rowsRead).Scan(&before))
	_, err := tx.Exec(t.Context(), "SELECT * FROM outbox.status")
	require.NoError(t, err)
	require.NoError(t, tx.QueryRow(t.Context(), rowsRead).Scan(&after))
	require.InDelta(t, 10_000, after-before, 100)

	s.Exec("SELECT setval('outbox.event_id', 1000000000000)")
	s.enqueue("orders k v")
	require.Less(t, s.Int("SELECT backlog FROM outbox.status"), 500_000, "a jump of the ids is no backlog")
}

func TestStatusReportsOnEveryDatabaseThatAnswers(t *testing.T) {
	t.Parallel()
	s, empty := newSite(t), rig.NewDatabase(t)
	text := s.with("RELAY_DATABASE_URL="+empty.URL+","+s.URL).run(1, "status")
	require.Regexp(t, `database +`+s.Name, text)
	require.Regexp(t, empty.Name+`: .*relay migrate`, text)
}

func TestConfigureChangesOnlyWhatItIsGiven(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	operator := rig.Connect(t, s.As(s.operatorRole))
	const large = "SELECT outbox.enqueue('t', 'k', repeat('x', 2000000))"
	_, err := s.Pool.Exec(t.Context(), large)
	require.ErrorContains(t, err, "over the limit")

	operator.Exec("SELECT outbox.configure(max_event_bytes => 3000000)")
	require.Equal(t, `(3000000,"7 days",f,f)`, rig.Value[string](operator, "SELECT outbox.configure(idempotency_window => '7 days')::text"))
	s.Exec(large)
	_, err = operator.Pool.Exec(t.Context(), "SELECT outbox.configure(idempotency_window => '0')")
	require.ErrorContains(t, err, "idempotency_window_is_positive")
}

func TestTheRelaysRoleMayLookButNotChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s = s.with("RELAY_DATABASE_URL=" + s.As(s.relayRole))
	for _, command := range []string{"parked list", "verify", "replay --all --dry-run"} {
		s.run(0, strings.Fields(command)...)
	}
	for _, command := range []string{"pause", "parked retry", "parked discard 1", "repair ids", "repair checkpoint", "erase --topic t --key k --unpublished"} {
		require.Contains(t, s.run(1, strings.Fields(command)...), "grant_access('ROLE', 'operator')", command)
	}
}

func TestMistakesInUsageAreNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for command, cause := range map[string]string{
		"parked show":                              "one id",
		"parked discard":                           "--all",
		"parked discard 1 --all":                   "either",
		"parked discard x":                         `"x" is not an id`,
		"parked redirect --from a":                 `"to"`,
		"erase --topic t":                          "--key",
		"erase --topic t --key-base64 !":           "--key-base64",
		"replay":                                   "--all",
		"replay --topic ,":                         "names no topic",
		"replay --since yesterday":                 "--since must be",
		"replay --since 1m --until 5m":             "not before",
		"verify --from-id 9 --to-id 3":             "above",
		"verify --key a --key-base64 YQ==":         "not both",
		"doctor --transaction-timeout eventually ": "--transaction-timeout",
	} {
		require.Contains(t, s.run(2, strings.Fields(command)...), cause, command)
	}
}

func TestJSONFieldsAreAContract(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	s.enqueue(s.kafka.TopicName() + " k parked")
	s.enqueue(topic + " k lost")
	s.startRelay()
	s.settle()
	s.kafka.DeleteRecords(topic, -1)

	const status = "name leader activity fault paused retention_paused last_relayed_id mirrored_at backlog backlog_is_estimate oldest_pending_seconds " +
		"parked_transactions parked_events oldest_parked_seconds scheduled scheduled_is_estimate fencings_last_hour forks forked_at disk_bytes"
	const parked = "id created_at parked_at events bytes topics behind reason releasing"
	for _, c := range []struct {
		command             string
		exitCode            int
		fields, list, inner string
	}{
		{"status", 0, "database " + status, "", ""},
		{"resume", 0, status, "", ""},
		{"doctor", 1, "database ok findings", "findings", "check level message remedy"},
		{"parked list", 0, "total transactions", "transactions", parked},
		{"parked show 1 --payloads", 0, parked + " first_events", "first_events", "id topic partition bytes idempotency_key key payload"},
		{"parked retry", 0, "transactions events", "", ""},
		{"verify", 1, "ok events topics lost repeated altered reordered examples first_lost_id last_lost_id compacted expired restored overlapping " +
			"skipped replayed_records other_records overtaken history_changed", "examples", "verdict id topic partition offset"},
		{"replay --all --dry-run", 0, "id dry_run events bytes topics skipped resume_from_id oldest_retained_id oldest_retained_at", "", ""},
		{"erase --topic t --key k", 0, "dry_run refused finished queued parked scheduled", "", ""},
		{"repair ids", 0, "renumbered", "", ""},
	} {
		report := ask[map[string]json.RawMessage](s, c.exitCode, strings.Fields(c.command)...)
		require.ElementsMatch(t, strings.Fields(c.fields), slices.Collect(maps.Keys(report)), c.command)
		if c.list != "" {
			var items []map[string]any
			require.NoError(t, json.Unmarshal(report[c.list], &items))
			require.ElementsMatch(t, strings.Fields(c.inner), slices.Collect(maps.Keys(items[0])), c.command)
		}
	}
}
