// Package daemon_test proves what the binary adds to package relay: its
// settings, secure connections, many databases, the HTTP side and the archives.
package daemon_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

const root = "../.."

// A process is a running `relay run` and its HTTP side.
type process struct {
	*rig.Relay
	t   *testing.T
	url string
}

var listening = regexp.MustCompile(`msg=listening address=(\S+) `)

func startDaemon(t *testing.T, env []string) process {
	t.Helper()
	r := rig.StartRelay(t, env)
	r.WaitLog("msg=listening")
	return process{r, t, "http://" + listening.FindStringSubmatch(r.Log())[1]}
}

func (d process) get(path string) (status int, body string) {
	d.t.Helper()
	reply, err := (&http.Client{Timeout: rig.Patience}).Get(d.url + path)
	require.NoError(d.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	require.NoError(d.t, err)
	return reply.StatusCode, string(text)
}

func (d process) waitReadiness(want int) {
	d.t.Helper()
	rig.Eventually(d.t, "/readyz to answer "+http.StatusText(want), func() bool {
		status, _ := d.get("/readyz")
		return status == want
	})
}

func (d process) waitFault(text string) {
	d.t.Helper()
	rig.Eventually(d.t, text+" on the status page", func() bool {
		_, status := d.get("/status.json")
		return strings.Contains(status, text)
	})
}

// metric scrapes outbox_relay_<name>, by database.
func (d process) metric(name string) map[string]float64 {
	d.t.Helper()
	_, text := d.get("/metrics")
	values := map[string]float64{}
	for _, sample := range regexp.MustCompile(`(?m)^outbox_relay_`+name+`\{database="(.*)"\} (.+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(sample[2], 64)
		require.NoError(d.t, err)
		values[sample[1]] = value
	}
	return values
}

func (d process) waitMetric(name, database string, want float64) {
	d.t.Helper()
	rig.Eventually(d.t, name+" to be "+strconv.FormatFloat(want, 'f', -1, 64), func() bool {
		value, present := d.metric(name)[database]
		return present && value == want
	})
}

func enqueue(db *rig.Database, topic, payload string) {
	db.Exec("SELECT outbox.enqueue($1::text, 'private-key', $2::text)", topic, payload)
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rewrite(t, path, text)
	return path
}

// rewrite replaces a file in one step, as a secret manager does.
func rewrite(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// tool runs a program in dir with further variables, requires success, and returns its standard output.
func tool(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return string(stdout)
}
