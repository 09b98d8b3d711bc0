package retention

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

// maxBuffers is less than the smallest index of the filled ring, and a twentieth of its heap.
const maxBuffers = 120

// What the relay and its watchers ask all day. The names in braces stand for values in the middle of the data.
var reads = map[string]string{
	"idle poll":         "SELECT outbox.await_news({snapshot}, 0, '0', '0', 0)",
	"anchor":            "SELECT outbox.has_anchor({id}, gen_random_uuid())",
	"backlog":           "SELECT * FROM outbox.stream_by_id({id}, 100, 1000000)",
	"tip":               "SELECT * FROM outbox.read_by_id({last}, 100, 1000000)",
	"late rows":         "SELECT * FROM outbox.read_by_xid(outbox.finished_since({snapshot}), 0, {last}, 100, 1000000)",
	"some transactions": "SELECT * FROM outbox.read_by_xid({xids}, 0, {last}, 100, 1000000)",
	"spans":             "SELECT * FROM outbox.read_spans({xids}, 0, {last})",
	"parked rows":       "SELECT * FROM outbox.read_parked({xids}, 0, {last}, 100, 1000000)",
	"parked list":       "SELECT * FROM outbox.list_parked(1, {id}, 100)",
	"ring":              "SELECT * FROM outbox.observe_ring({lease})",
	"pending":           "SELECT * FROM outbox.pending WHERE state = 'queued'",
}

// meter counts the buffers that statements read, on one connection, which keeps its plans.
type meter struct {
	t    *testing.T
	db   *rig.Database
	conn *pgx.Conn
}

func newMeter(t *testing.T, db *rig.Database) meter {
	conn, err := pgx.Connect(t.Context(), db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return meter{t, db, conn}
}

// buffers runs a statement often enough for Postgres to settle on a plan, and measures the last run.
func (m meter) buffers(sql string) int {
	var explained []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	if strings.Contains(sql, "stream_by_id") {
		_, err := m.conn.Exec(m.t.Context(), "BEGIN; "+sqlfiles.Statement("relay/pin_plan"))
		require.NoError(m.t, err)
		defer func() { _, _ = m.conn.Exec(m.t.Context(), "COMMIT") }()
	}
	for range 7 {
		require.NoError(m.t, m.conn.QueryRow(m.t.Context(), "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "+sql, pgx.QueryExecModeExec).Scan(&explained), sql)
	}
	return explained[0].Plan.Hit + explained[0].Plan.Read
}

func (m meter) requireCheap(when string, values *strings.Replacer) {
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(reads)) {
		buffers := m.buffers(values.Replace(reads[name]))
		counts = append(counts, fmt.Sprint(name, " ", buffers))
		assert.LessOrEqual(m.t, buffers, maxBuffers, "buffers for %q %s", name, when)
	}
	m.t.Logf("%s: %s", when, strings.Join(counts, ", "))
}

// catchUp records everything as published, and returns the values for the reads.
func catchUp(db *rig.Database) *strings.Replacer {
	db.Exec(`UPDATE outbox.relay_state SET snapshot = pg_current_snapshot(), system_id = outbox.system_id(),
		last_id = (SELECT coalesce(max(id), 0) FROM outbox.events)`)
	return strings.NewReplacer(rig.Value[[]string](db, `
		SELECT ARRAY['{snapshot}', quote_literal(snapshot), '{lease}', quote_literal(lease), '{last}', last_id::text,
			'{id}', least(last_id / 2, 30000)::text, '{xids}', quote_literal(int8multirange(int8range(middle, middle + 5)))]
		FROM outbox.state, LATERAL (SELECT pg_snapshot_xmax(snapshot)::text::bigint / 2) AS x (middle)`)...)
}

const insertEvents = `INSERT INTO outbox.events (id, xid, created_at, uuid, size, slot, topic, payload)
	SELECT nextval('outbox.event_id'), pg_current_xact_id(), now(), gen_random_uuid(), 250, %s, 't', convert_to(repeat('x', 250), 'UTF8')
	FROM generate_series(1, %d)`

func TestReadsAreCheapWhateverTheStatistics(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		major     int
		deadPages bool
	}{"14": {14, false}, "default": {0, false}, "18": {18, false}, "default, dead pages": {0, true}, "18, dead pages": {18, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pg := rig.StartPostgres(t, servers.PostgresOptions{Major: c.major, Settings: map[string]string{"autovacuum": "off"}})
			db := rig.Connect(t, pg.URL("postgres")).Migrate()
			db.Exec("SELECT outbox.acquire_lease('test', gen_random_uuid(), 0, false, '1 day')")
			writeTo(db, 2)
			db.Exec("VACUUM ANALYZE")
			if c.deadPages {
				// Pages without live rows make every index look free to scan, however it grows.
				undone := db.Begin()
				_, err := undone.Exec(t.Context(), fmt.Sprintf(insertEvents, "generate_series % 3", 300))
				require.NoError(t, err)
				require.NoError(t, undone.Rollback(t.Context()))
				db.Exec("ANALYZE outbox.events")
				require.Equal(t, 3, db.Int("SELECT count(*) FROM pg_class WHERE relname ~ '^events_.$' AND reltuples = 0 AND relpages > 0"))
			}
			early := newMeter(t, db)
			early.requireCheap("while empty", catchUp(db))

			db.Exec("DO $$ BEGIN FOR n IN 0 .. 2999 LOOP " + fmt.Sprintf(insertEvents, "n / 1000", 20) + "; COMMIT; END LOOP; END $$")
			db.Exec(`INSERT INTO outbox.parked_events (id, xid, created_at, uuid, size, topic, payload)
				SELECT id, xid, created_at, uuid, size, topic, payload FROM outbox.events WHERE slot < 2;
				INSERT INTO outbox.parked_transactions (id, counter, xid, created_at, events, bytes, reason)
				SELECT id, 1, xid, created_at, 1, size, 'refused' FROM outbox.parked_events`)
			values := catchUp(db)
			db.Exec(fmt.Sprintf(insertEvents, "2", 20))
			require.Greater(t, early.buffers("SELECT count(*) FROM outbox.events WHERE size = 0"), 20*maxBuffers)
			early.requireCheap("with the plans for an empty table", values)
			newMeter(t, db).requireCheap("with the statistics of an empty table", values)
			db.Exec("ANALYZE")
			early.requireCheap("with fresh statistics", values)

			_, err := db.Begin().Exec(t.Context(), fmt.Sprintf(insertEvents, "2", 50_000))
			require.NoError(t, err)
			require.LessOrEqual(t, early.buffers(values.Replace(reads["idle poll"])), maxBuffers)
			db.Exec(fmt.Sprintf(insertEvents, "2", 20))
			values = catchUp(db)
			db.Exec(fmt.Sprintf(insertEvents, "2", 20))
			early.requireCheap("beside an open bulk writer", values)
		})
	}
}

func TestIdleRelayStaysCheapBesideAnOldSnapshot(t *testing.T) {
	t.Parallel()
	// One pass over the dead rows of any of these tables reads more than this.
	const maxBuffersPerTable, renewals = 500, 3
	// While any writer of the cluster is open, the relay has to look for scheduled events as far back as its start.
	s := newScene(t, rig.Connect(t, rig.StartPostgres(t, servers.PostgresOptions{}).URL("postgres")).Migrate())
	s.DB.Exec("SELECT outbox.acquire_lease('earlier', gen_random_uuid(), 0, false, '0')")
	holdSnapshot(t, s.DB)
	s.DB.Exec(`DO $$ BEGIN FOR n IN 1 .. 5000 LOOP
		PERFORM outbox.renew_lease(lease, '1 microsecond', NULL, 'publishing', repeat('x', 1000)) FROM outbox.lock_state(); COMMIT; END LOOP; END $$`)
	s.DB.Exec(`INSERT INTO outbox.idempotency_keys
		SELECT now() - n * interval '1 ms', 't', repeat('k', 500) || n, '' FROM generate_series(1, 8000) AS n`)
	s.DB.Exec(`INSERT INTO outbox.scheduled (deliver_at, created_at, uuid, size, topic, payload)
		SELECT now() - n * interval '1 ms', now(), gen_random_uuid(), 1000, $1, convert_to(repeat('x', 1000), 'UTF8')
		FROM generate_series(1, 4000) AS n`, s.kafka.Topic(1))
	s.relay(shortRetention)
	s.DB.Await("the chores", "NOT EXISTS (SELECT FROM outbox.idempotency_keys) AND NOT EXISTS (SELECT FROM outbox.scheduled)")
	s.DB.AwaitMirror()

	read := func() map[string]int {
		return rig.Value[map[string]int](s.DB, `SELECT json_object_agg(relname, heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0))
			FROM pg_statio_user_tables WHERE schemaname = 'outbox' AND relname NOT LIKE 'events%'`)
	}
	// Postgres reports statistics late, so the first windows still count the work above.
	var costs map[string]int
	for range 8 {
		before := read()
		s.DB.Await("some renewals", "SELECT revision >= $1 FROM outbox.lock_state()", s.DB.Int("SELECT revision FROM outbox.lock_state()")+renewals)
		costs = read()
		for table := range costs {
			costs[table] -= before[table]
		}
		if costs["relay_state"] > 0 && costs["scheduled"] > 0 && slices.Max(slices.Collect(maps.Values(costs))) <= maxBuffersPerTable {
			t.Logf("buffers read: %v", costs)
			return
		}
	}
	t.Fatalf("an idle relay reads over %d buffers of a table between %d renewals of its lease: %v", maxBuffersPerTable, renewals, costs)
}

func TestScheduledEventOfALateWriterIsNotPassedOver(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t))
	store := pgstore.New(s.DB.Pool)
	deliver := func() int {
		_, err := store.DeliverDue(t.Context())
		require.NoError(t, err)
		return s.DB.Int("SELECT count(*) FROM outbox.events")
	}
	deliver()
	late := s.DB.Begin()
	var due time.Time
	require.NoError(t, late.QueryRow(t.Context(), `SELECT due FROM (SELECT clock_timestamp() + '500 ms') AS soon (due)
		WHERE outbox.enqueue('t', 'key'::text, ''::text, deliver_at => due)`).Scan(&due))
	rig.Eventually(t, "the event to be long overdue", func() bool { return deliver() == 0 && time.Since(due) > 2*time.Second })
	require.NoError(t, late.Commit(t.Context()))
	require.Equal(t, 1, deliver())
}

func TestPendingShowsTheCallersOwnEventsBelowTheCursor(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t))
	s.relay()
	own := s.DB.Begin()
	s.WriteIn(own, "own", 3)
	s.Commit("later", 1)
	s.DB.AwaitMirror()
	var pending int
	require.NoError(t, own.QueryRow(t.Context(), "SELECT count(*) FROM outbox.pending").Scan(&pending))
	require.Equal(t, 3, pending)
}
