package retention

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
)

// endlessWait outlasts the store's own timeout, so a poll that waits it out fails.
const endlessWait = time.Hour

func snapshotOf(t *testing.T, db *rig.Database) (snapshot cursor.Snapshot) {
	require.NoError(t, snapshot.UnmarshalText([]byte(rig.Value[string](db, "SELECT pg_current_snapshot()::text"))))
	return snapshot
}

func TestWaitingPollEndsWithEachKindOfCommit(t *testing.T) {
	t.Parallel()
	const write = "SELECT outbox.enqueue('t', 1, 'v')"
	// A server of its own, where no other test's open transaction keeps the poll looking.
	db := rig.Connect(t, rig.StartPostgres(t, servers.PostgresOptions{}).URL("postgres")).Migrate()
	relay := db.NewRole()
	db.Exec("SELECT outbox.grant_access($1, 'relay')", relay)
	store := pgstore.New(rig.Connect(t, db.As(relay)).Pool)

	for _, c := range []struct{ name, before, during string }{
		{"the first event ever", "SELECT", write},
		{"a later one", "SELECT", write},
		{"one enqueued before the wait", write, "SELECT"},
	} {
		tx := db.Begin()
		_, err := tx.Exec(t.Context(), c.before)
		require.NoError(t, err)
		since, ended := snapshotOf(t, db), make(chan error, 1)
		var news bool
		go func() {
			var err error
			news, _, err = store.HasNews(t.Context(), since, 0, endlessWait)
			ended <- err
		}()
		db.Await("the poll to sleep", "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')")
		for range 3 {
			db.Exec("SELECT pg_current_xact_id()")
			db.Exec("SELECT pg_sleep(0.03)")
		}
		db.Await("the poll to sleep with no table locked", `EXISTS (SELECT FROM pg_stat_activity AS poll WHERE wait_event = 'PgSleep'
			AND NOT EXISTS (SELECT FROM pg_locks WHERE pid = poll.pid AND relation = 'outbox.events'::regclass))`)
		require.Empty(t, ended, "%s: a commit without events is no news", c.name)
		_, err = tx.Exec(t.Context(), c.during)
		require.NoError(t, err)
		require.NoError(t, tx.Commit(t.Context()))
		require.NoError(t, <-ended, c.name)
		require.True(t, news, c.name)
	}
}

// A poll that began between the two would see neither a new id nor a writer to wait for.
func TestAWriterHasItsXidBeforeItsID(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	db.Exec("SELECT outbox.enqueue('t', 1, 'v')") // the first on a server takes another path
	for _, write := range []string{"SELECT outbox.enqueue('t', 1, 'v')", "SELECT outbox.enqueue_many('t', ARRAY[1], ARRAY['v'])"} {
		holder, ended := db.Begin(), make(chan error, 1)
		_, err := holder.Exec(t.Context(), "ALTER SEQUENCE outbox.event_id CACHE 1")
		require.NoError(t, err)
		go func() {
			_, err := db.Pool.Exec(t.Context(), write)
			ended <- err
		}()
		const writer = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
		db.Await("the writer to reach the sequence", "EXISTS (SELECT "+writer+")")
		require.True(t, rig.Value[bool](db, "SELECT backend_xid IS NOT NULL "+writer), write)
		require.NoError(t, holder.Rollback(t.Context()))
		require.NoError(t, <-ended)
	}
}

func TestPollDoesNotWaitWhereThatWouldHarm(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	pooler, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: db.Addr()})
	require.NoError(t, err)
	t.Cleanup(pooler.Close)
	for name, address := range map[string]string{
		"behind a pooler":          db.Via(pooler.Addr()) + "&pool_max_conns=5",
		"on a small pool":          db.URL + "&pool_max_conns=4",
		"with a statement timeout": db.URL + "&pool_max_conns=5&statement_timeout=2s",
		"with a slow query log":    db.URL + "&pool_max_conns=5&log_min_duration_statement=100",
	} {
		pool, err := pgxpool.New(t.Context(), address)
		require.NoError(t, err)
		news, _, err := pgstore.New(pool).HasNews(t.Context(), snapshotOf(t, db), 0, endlessWait)
		pool.Close()
		require.NoError(t, err, name)
		require.False(t, news, name)
	}
}
