package matrix

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// withRoles gives each party a role of its own, none a superuser, with only what outbox.grant_access grants.
func withRoles(t *testing.T, db *rig.Database) setting {
	owner, writer, relay, operator := db.NewRole(), db.NewRole(), db.NewRole(), db.NewRole()
	// The writer creates the application's tables.
	db.Exec(fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s, %s", db.Name, owner, writer))
	return setting{db, db.As(owner), db.As(writer), db.As(relay), db.As(operator), func() {
		rig.Connect(t, db.As(owner)).Exec(
			"SELECT outbox.grant_access($1, 'writer'), outbox.grant_access($2, 'relay'), outbox.grant_access($3, 'operator')", writer, relay, operator)
	}}
}

func TestVersionsWithOnlyTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	t.Run("default", func(t *testing.T) {
		t.Parallel()
		takeTour(t, withRoles(t, rig.NewDatabase(t)))
	})
	for _, major := range []int{14, 18} {
		t.Run(strconv.Itoa(major), func(t *testing.T) {
			t.Parallel()
			db := rig.DatabaseOn(t, rig.StartPostgres(t, servers.PostgresOptions{Major: major}).URL("postgres"))
			require.Equal(t, major, db.Int("SELECT current_setting('server_version_num')::int / 10000"))
			takeTour(t, withRoles(t, db))
		})
	}
}

func TestEverythingThroughPgBouncer(t *testing.T) {
	t.Parallel()
	// Round robin makes consecutive transactions of a client meet different backends, as they do under load.
	for name, settings := range map[string]map[string]string{"defaults": nil, "round robin": {"server_round_robin": "1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := rig.NewDatabase(t)
			bouncer, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: db.Addr(), Settings: settings})
			require.NoError(t, err)
			t.Cleanup(bouncer.Close)
			takeTour(t, everyoneAt(db, db.Via(bouncer.Addr())))
		})
	}
}

// Postgres refuses to update a published table that has no primary key.
func TestPublicationForAllTables(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	db.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	takeTour(t, everyoneAt(db, db.URL))
	require.Empty(t, rig.Value[[]string](db, `SELECT ARRAY(
		SELECT oid::regclass::text FROM pg_class AS c WHERE relnamespace = 'outbox'::regnamespace AND relkind = 'r'
		AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary))`))
}

func serializable(db *rig.Database) *rig.Database {
	db.Exec("ALTER DATABASE " + db.Name + " SET default_transaction_isolation = serializable")
	db.Pool.Reset()
	return db
}

func TestSerializableByDefault(t *testing.T) {
	t.Parallel()
	db := serializable(rig.NewDatabase(t))
	require.Equal(t, "serializable", rig.Value[string](db, "SHOW transaction_isolation"))
	// The workload's writers and the test's own queries would have to retry their conflicts with each other.
	const relaxed = "&default_transaction_isolation=read%20committed"
	s := everyoneAt(rig.Connect(t, db.URL+relaxed), db.URL)
	s.writer += relaxed
	takeTour(t, s)
}

// A serializable reader of the ring would complete a cycle around a writer that is sound without it.
func TestNoReaderOfOursAbortsASerializableWriter(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*testing.T, *rig.Database, []string){
		"nobody": func(*testing.T, *rig.Database, []string) {},
		"the relay": func(t *testing.T, db *rig.Database, env []string) {
			rig.StartRelay(t, env).WaitLog("msg=leading")
			// Each renewal of the lease is news to the idle poll.
			const revision = "SELECT revision FROM outbox.state"
			first := db.Int(revision)
			rig.Eventually(t, "some polls", func() bool { return db.Int(revision) >= first+3 })
		},
		"the commands": func(t *testing.T, _ *rig.Database, env []string) {
			require.Zero(t, rig.Run(t, env, "status").ExitCode)
			require.Zero(t, rig.Run(t, env, "replay", "--all", "--dry-run").ExitCode)
			require.Contains(t, rig.Run(t, env, "doctor", "--wait=1s").Stdout, "relay")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, k := serializable(rig.NewOutbox(t)), rig.SharedKafka(t)
			const enqueue = "SELECT outbox.enqueue($1, 'key'::text, 'value'::text)"
			topic := k.Topic(1)
			db.Exec("CREATE TABLE prices AS SELECT 1 AS price")
			db.Exec(enqueue, topic)

			writer := db.Begin()
			_, err := writer.Exec(t.Context(), "SELECT price FROM prices")
			require.NoError(t, err)
			db.Exec("UPDATE prices SET price = 2")
			read(t, db, rig.Env(db.URL, k.Seeds))
			_, err = writer.Exec(t.Context(), enqueue, topic)
			require.NoError(t, err)
			require.NoError(t, writer.Commit(t.Context()))
		})
	}
}
