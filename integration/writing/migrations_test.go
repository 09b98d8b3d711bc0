package writing_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/migrations"
)

// writable is the first version that has outbox.enqueue.
const writable = 6

// scriptUpTo installs an older version, as an earlier release's script would.
func scriptUpTo(t testing.TB, version int) string {
	script, err := migrations.Outbox.Script(0)
	require.NoError(t, err)
	script, _, found := strings.Cut(script, fmt.Sprintf("\n-- Version %d ", version+1))
	require.True(t, found)
	return script
}

func requireWorking(t testing.TB, db *rig.Database) {
	t.Helper()
	require.Equal(t, migrations.Outbox.Latest(), db.Int("SELECT outbox.schema_version()"))
	require.Empty(t, rig.Value[[]string](db, openToPublic))
	db.Exec("SELECT outbox.enqueue('works', 1, 'v', idempotency_key => 'i')")
	require.Equal(t, 1, db.Int("SELECT count(*) FROM outbox.pending WHERE topic = 'works'"))
}

func requireHistory(t testing.TB, db *rig.Database) {
	t.Helper()
	require.Equal(t, rig.Value[[]int](db, "SELECT array_agg(v) FROM generate_series(0, $1::int) AS v", migrations.Outbox.Latest()),
		rig.Value[[]int](db, "SELECT array_agg(version_id ORDER BY id) FROM outbox.migrations"))
}

func TestManyProcessesMigrateAtOnce(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"direct", "pooled"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			db := rig.NewDatabase(t)
			address := db.URL
			if route == "pooled" {
				address = db.Via(startPooler(t, db, map[string]string{"default_pool_size": "2"}).Addr())
			}
			var processes []*rig.Relay
			for range 4 {
				processes = append(processes, rig.Start(t, rig.Env(address, nil), "migrate"))
			}
			var group errgroup.Group
			for range 8 {
				pool := rig.Connect(t, address).Pool
				group.Go(func() error { return migrations.Outbox.Up(t.Context(), pool) })
			}
			require.NoError(t, group.Wait())
			for _, process := range processes {
				require.Zero(t, process.Wait(), process.Log())
			}
			requireWorking(t, db)
			requireHistory(t, db)
		})
	}
}

func TestKilledMigrationLeavesNoLock(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	db.Exec(scriptUpTo(t, 1))
	obstacle := db.Begin()
	run(t, obstacle, "LOCK outbox.events")
	process := rig.Start(t, rig.Env(db.URL, nil), "migrate")
	awaitLockWaiter(t, db)
	process.Kill()
	require.NoError(t, obstacle.Rollback(t.Context()))
	requireWorking(t, db.Migrate())
	requireHistory(t, db)
}

func TestApplicationsGooseIsUndisturbed(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	theirs := stdlib.OpenDBFromPool(db.Pool)
	defer theirs.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, theirs, fstest.MapFS{
		"1_a.sql": {Data: []byte("-- +goose Up\nCREATE TABLE a ();\n-- +goose Down\nDROP TABLE a;")},
		"2_b.sql": {Data: []byte("-- +goose Up\nCREATE TABLE b ();\n-- +goose Down\nDROP TABLE b;")},
	})
	require.NoError(t, err)
	_, err = provider.UpByOne(t.Context())
	require.NoError(t, err)
	db.Migrate()
	require.NoError(t, migrations.Inbox.Up(t.Context(), db.Pool))
	applied, err := provider.Up(t.Context())
	require.NoError(t, err)
	require.Len(t, applied, 1)
	undone, err := provider.DownTo(t.Context(), 0)
	require.NoError(t, err)
	require.Len(t, undone, 2)
	requireWorking(t, db)
	requireHistory(t, db)
	require.Equal(t, migrations.Inbox.Latest(), db.Int("SELECT inbox.schema_version()"))
}

func TestUpUsesThePoolsHooksAndNoSuperuser(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, servers.PostgresOptions{})
	db := rig.DatabaseOn(t, pg.URL("postgres"))
	db.Exec("CREATE ROLE owner; CREATE ROLE app LOGIN NOINHERIT PASSWORD 'token' IN ROLE owner; GRANT CREATE ON DATABASE " + db.Name + " TO owner")
	require.NoError(t, os.WriteFile(filepath.Join(pg.DataDir(), "pg_hba.conf"), []byte("host all app all scram-sha-256\nhost all all all trust\n"), 0o600))
	db.Exec("SELECT pg_reload_conf()")
	rig.Eventually(t, "the password to be required", func() bool {
		return rig.Connect(t, db.As("app")).Pool.Ping(t.Context()) != nil
	})

	config, err := pgxpool.ParseConfig(db.As("app"))
	require.NoError(t, err)
	config.MaxConns = 1
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error { c.Password = "token"; return nil }
	config.AfterConnect = func(ctx context.Context, c *pgx.Conn) error { _, err := c.Exec(ctx, "SET ROLE owner"); return err }
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()

	require.NoError(t, migrations.Outbox.Up(t.Context(), pool))
	require.NoError(t, pool.Ping(t.Context()), "the caller's pool stays open")
	require.Equal(t, "owner", rig.Value[string](db, "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'outbox'"))
	requireWorking(t, db)
}

func TestUpLeavesACurrentOrNewerSchemaAlone(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	writer := writerOf(t, db).Migrate()
	db.Exec("CALL outbox.finish_migration(1000)")
	require.Equal(t, 1000, writer.Migrate().Int("SELECT outbox.schema_version()"))
	require.Contains(t, rig.Run(t, rig.Env(db.URL, nil), "migrate").Stdout, "version 1000")
}

func TestRelayRunsOnALaterSchemaAndNamesAnEarlierOne(t *testing.T) {
	t.Parallel()
	db, kafka := rig.NewDatabase(t), rig.SharedKafka(t)
	db.Exec(scriptUpTo(t, 1))
	tooNew := rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))
	tooNew.WaitLog("relay migrate")
	tooNew.Kill()

	topic := kafka.Topic(1)
	db.Migrate().Exec("CALL outbox.finish_migration(1000)")
	db.Exec("SELECT outbox.enqueue($1, 1, 'v')", topic)
	rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))
	require.Equal(t, []string{"v"}, rig.Values(kafka.Collect(topic).Wait(1)))
}

func TestUpgradeNeitherWaitsForWritersNorBlocksThem(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	db.Exec(scriptUpTo(t, writable))
	const write = `SET LOCAL lock_timeout = '10s';
		SELECT outbox.enqueue('t', 1, 'v', '{"h": ""}', gen_random_uuid()::text), outbox.enqueue('t', 1, 'v', deliver_at => '2999-01-01')`
	script, err := migrations.Outbox.Script(writable)
	require.NoError(t, err)

	writer, upgrade := db.Begin(), db.Begin()
	run(t, writer, write)
	run(t, upgrade, "SET LOCAL lock_timeout = '10s';"+script)
	db.Exec(write)
	require.NoError(t, upgrade.Commit(t.Context()))
	run(t, writer, write)
	require.NoError(t, writer.Commit(t.Context()))
	require.Len(t, pending(t, db), 6)
	requireWorking(t, db)

	require.Contains(t, refusal(t, db, script).Hint, fmt.Sprint("--from ", migrations.Outbox.Latest()))
}

func TestMigrateCommandRefusesBadUsage(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"--from", "1"}, {"--print", "--from", "1000"}, {"--print", "--from", "-1"}, {"--print", "--from", "x"}} {
		result := rig.Run(t, nil, append([]string{"migrate"}, args...)...)
		require.Equal(t, 2, result.ExitCode, args)
		require.Contains(t, result.Stderr, "from")
		require.Empty(t, result.Stdout)
	}
}
