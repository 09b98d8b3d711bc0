package writing_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

const root = "../../"

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(root + path)
	require.NoError(t, err)
	return string(text)
}

func run(t testing.TB, tx pgx.Tx, sql string, args ...any) {
	t.Helper()
	_, err := tx.Exec(t.Context(), sql, args...)
	require.NoError(t, err, sql)
}

// refusal returns the error of a statement that must fail.
func refusal(t testing.TB, db *rig.Database, sql string, args ...any) *pgconn.PgError {
	t.Helper()
	_, err := db.Pool.Exec(t.Context(), sql, args...)
	var failure *pgconn.PgError
	require.ErrorAs(t, err, &failure, sql)
	return failure
}

func enqueued(t testing.TB, tx pgx.Tx) []outbox.Message {
	t.Helper()
	msgs, err := outboxtest.Enqueued(t.Context(), tx)
	require.NoError(t, err)
	return msgs
}

func pending(t testing.TB, db *rig.Database) []outbox.Message {
	t.Helper()
	msgs, err := outboxtest.Pending(t.Context(), db.Pool)
	require.NoError(t, err)
	return msgs
}

// writerOf connects as a new role that has only the writer's grant.
func writerOf(t testing.TB, db *rig.Database) *rig.Database {
	t.Helper()
	role := db.NewRole()
	db.Exec("SELECT outbox.grant_access($1, 'writer')", role)
	return rig.Connect(t, db.As(role))
}

func succeed(t testing.TB, cmd *exec.Cmd, env ...string) {
	t.Helper()
	cmd.Env = append(cmd.Environ(), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", cmd, output)
}

func awaitLockWaiter(t testing.TB, db *rig.Database) {
	t.Helper()
	rig.Eventually(t, "a session that waits for a lock", func() bool {
		return db.Int("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
	})
}
