package servers

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

const ownerVariable = "SERVERS_TEST_OWNER"

// TestMain can also play a program that owns a frozen Postgres and never cleans up.
func TestMain(m *testing.M) {
	if os.Getenv(ownerVariable) == "" {
		m.Run()
		return
	}
	pg, err := StartPostgres(context.Background(), PostgresOptions{})
	if err != nil {
		panic(err)
	}
	pg.Freeze()
	fmt.Println(pg.Addr(), pg.Dir())
	time.Sleep(time.Hour)
}

func TestNothingOutlivesAKilledOwner(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), ownerVariable+"=1"), os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	owner, err := Spawn(cmd)
	require.NoError(t, err)
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	addr, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	require.NoError(t, listening(addr)(t.Context()))
	require.DirExists(t, dir)

	require.NoError(t, cmd.Process.Kill()) // the owner alone, not its children
	<-owner.Done()
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err) && listening(addr)(t.Context()) != nil
	}, time.Minute, 50*time.Millisecond)
}

func TestPostgresSurvivesAKillAndFailsOverBehindAPooler(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary, err := StartPostgres(ctx, PostgresOptions{})
	require.NoError(t, err)
	defer primary.Close()
	standby, err := primary.StartStandby(ctx, true)
	require.NoError(t, err)
	defer standby.Close()

	require.NoError(t, primary.exec(ctx, "CREATE TABLE t AS SELECT 1 AS n"))
	primary.Kill()
	require.Error(t, primary.exec(ctx, "SELECT"))
	require.NoError(t, primary.Start(ctx))
	require.NoError(t, primary.exec(ctx, "INSERT INTO t VALUES (2)"))
	primary.Kill()
	require.NoError(t, standby.Promote(ctx))

	pooler, err := StartPgBouncer(ctx, PgBouncerOptions{Target: standby.Addr()})
	require.NoError(t, err)
	defer pooler.Close()
	sum, err := standby.Tool(ctx, "psql", "-qAt", "-c", "INSERT INTO t VALUES (4)", "-c", "SELECT sum(n) FROM t", pooler.URL("postgres"))
	require.NoError(t, err)
	require.Equal(t, "7\n", sum)
}

func TestAJarWithAnotherChecksumIsNotKept(t *testing.T) {
	t.Parallel()
	lock, err := locks.ReadFile("jars/kafka-" + DefaultKafka + ".lock")
	require.NoError(t, err)
	sum, source, _ := strings.Cut(strings.Split(string(lock), "\n")[1], "  ")

	jars, err := fetchJars(t.Context(), sum+"  "+source, t.TempDir())
	require.NoError(t, err)
	require.FileExists(t, jars[0])

	jars, err = fetchJars(t.Context(), strings.Repeat("0", len(sum))+"  "+source, t.TempDir())
	require.ErrorContains(t, err, "checksum")
	require.NoFileExists(t, jars[0])
}

func TestAnEmbeddedPostgresAnswers(t *testing.T) {
	t.Parallel()
	pg, err := StartEmbeddedPostgres(t.Context())
	require.NoError(t, err)
	defer pg.Close()
	conn, err := pgx.Connect(t.Context(), pg.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	require.True(t, strings.HasPrefix(conn.PgConn().ParameterStatus("server_version"), "17."))
}
