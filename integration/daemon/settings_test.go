package daemon_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestMistakesExitWith2AndNameTheirCause(t *testing.T) {
	t.Parallel()
	db, k := rig.NewDatabase(t), rig.SharedKafka(t)
	for _, c := range []struct{ setting, args, cause string }{
		{"", "", "name a command"},
		{"", "rnu", `unknown command "rnu"`},
		{"", "run --borkers x", "borkers"},
		{"", "run now", `unexpected argument "now"`},
		{"", "run --sasl-password hush --sasl-password hush", "--sasl-password is given twice"},
		{"RELAY_DATABASE_URL=", "run", "RELAY_DATABASE_URL"},
		{"RELAY_DATABASE_URL=postgres://u:hush/hush@h/a", "run", "%2F"},
		{"RELAY_DATABASE=\x1b[2J", "run", `"\x1b[2J" is none of those configured`},
		{"RELAY_BROKERS=", "run", "RELAY_BROKERS"},
		{"RELAY_RETENTION=7d", "run", "--retention must be a positive duration"},
		{"RELAY_RETENTION=1M", "run", "minutes or months"},
		{"RELAY_RETENTION=0", "run", "--retention must be a positive duration"},
		{"RELAY_NAME=a b", "run", `"a b"`},
		{"RELAY_LISTEN=localhost", "run", "--listen must be host:port"},
		{"RELAY_LOG_LEVEL=loud", "run", "--log-level"},
		{"RELAY_TLS=maybe", "run", "RELAY_TLS"},
		{"RELAY_MAX_PARKED_EVENTS=many", "run", "RELAY_MAX_PARKED_EVENTS"},
	} {
		result := rig.Run(t, rig.Env(db.URL, k.Seeds, c.setting), strings.Fields(c.args)...)
		require.Equal(t, 2, result.ExitCode, "%v: %s", c, result.Stderr)
		require.Contains(t, result.Stderr, c.cause)
		require.NotContains(t, result.Stderr, "hush")
		require.Empty(t, result.Stdout)
	}
}

func TestALoneDatabasesFaultExitsWith1(t *testing.T) {
	t.Parallel()
	result := rig.Run(t, rig.Env(rig.NewDatabase(t).URL, rig.SharedKafka(t).Seeds), "run")
	require.Equal(t, 1, result.ExitCode)
	require.Contains(t, result.Stderr, "relay migrate")
}

func TestUntidySettingsWork(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic := k.Topic(1)
	enqueue(db, topic, "tidy")
	r := rig.StartRelay(t, []string{
		"RELAY_DATABASE_URL_FILE=" + writeFile(t, "url", "\ufeff# production\r\n"+db.URL+"\r\n"),
		"RELAY_BROKERS= " + strings.Join(k.Seeds, " , ") + ",\n",
		"RELAY_RETENTION=3600\n", "RELAY_TRANSACTION_TIMEOUT=1M 30S", "RELAY_LISTEN=OFF", "RELAY_LOG_LEVEL=Info ", "RELAY_JSON=TRUE", "RELAY_NAME=",
	})
	require.Equal(t, []string{"tidy"}, rig.Values(k.Collect(topic).Wait(1)))
	require.Zero(t, r.Stop())
	require.Contains(t, r.Log(), `"msg":"leading"`)
	for line := range strings.Lines(r.Log()) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}

func TestASecondDefaultDaemonStandsByAndIsReady(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	env := rig.Env(db.URL, k.Seeds, "RELAY_LISTEN=")
	leader := startDaemon(t, env)
	leader.WaitLog("leading")
	standby := startDaemon(t, env)
	standby.waitReadiness(http.StatusOK)
	require.Contains(t, leader.url+standby.url, "http://127.0.0.1:")
	require.NotEqual(t, leader.url, standby.url)
	require.Equal(t, map[string]float64{db.Name: 0}, standby.metric("leader"))

	taken := rig.Run(t, env, "run", "--listen", strings.TrimPrefix(leader.url, "http://"))
	require.Equal(t, 1, taken.ExitCode, "an address that was asked for is never replaced")
	require.Contains(t, taken.Stderr, "RELAY_LISTEN")

	require.Zero(t, leader.Stop())
	standby.waitMetric("leader", db.Name, 1)
}

func TestARotatedPostgresPasswordNeedsNoRestart(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, servers.PostgresOptions{})
	pg.Stop()
	hba := "host all relay 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n"
	require.NoError(t, os.WriteFile(filepath.Join(pg.DataDir(), "pg_hba.conf"), []byte(hba), 0o600))
	require.NoError(t, pg.Start(t.Context()))
	db, k := rig.DatabaseOn(t, pg.URL("postgres")).Migrate(), rig.SharedKafka(t)
	db.Exec("CREATE ROLE relay LOGIN PASSWORD 'first hush'; SELECT outbox.grant_access('relay', 'relay')")
	topic, password := k.Topic(1), writeFile(t, "password", "first hush\n")
	d := startDaemon(t, rig.Env(db.As("relay"), k.Seeds, "RELAY_DATABASE_PASSWORD_FILE="+password))
	d.WaitLog("leading")
	d.waitMetric("database_up", db.Name, 1)

	db.Exec("ALTER ROLE relay PASSWORD 'second/hush@'")
	require.Positive(t, db.Int("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = 'relay'"))
	d.waitFault("password authentication failed")
	rewrite(t, password, "second/hush@\n")
	enqueue(db, topic, "after")
	require.Equal(t, []string{"after"}, rig.Values(k.Collect(topic).Wait(1)))
	require.NotContains(t, d.Log(), "hush")
}

func TestEverySettingHasAVariableAndIsDocumented(t *testing.T) {
	t.Parallel()
	manual := readFile(t, root, "docs/configuration.md")
	flags := regexp.MustCompile(`(?m)^ +--([a-z-]+).*$`).FindAllStringSubmatch(rig.Run(t, nil, "run", "--help").Stdout, -1)
	require.Greater(t, len(flags), 20)
	for _, flag := range flags {
		if variable := "RELAY_" + strings.ToUpper(strings.ReplaceAll(flag[1], "-", "_")); flag[1] != "help" {
			require.Contains(t, flag[0], "[$"+variable+"]")
			require.Contains(t, manual, "`"+strings.TrimSuffix(variable, "_FILE")+"`")
		}
	}
}

func TestShellCompletion(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish"} {
		script := rig.Run(t, nil, "completion", shell)
		require.Zero(t, script.ExitCode)
		require.Contains(t, script.Stdout, "relay")
	}
	require.Contains(t, rig.Run(t, nil, "--generate-shell-completion").Stdout, "migrate")
	require.Contains(t, rig.Run(t, nil, "run", "--bro", "--generate-shell-completion").Stdout, "--brokers")
}
