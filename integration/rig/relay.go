package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("RELAY_BIN"); path != "" {
		return path, nil
	}
	dir, _, err := servers.TempDir("relay")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "relay")
	if out, err := exec.Command("go", "build", "-o", path, "github.com/outboxrelay/outbox-relay/cmd/relay").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the relay: %w\n%s", err, out)
	}
	return path, nil
})

// Binary returns the path of the relay: $RELAY_BIN, or one built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	return path
}

// Env returns a relay's settings, with a free port for its HTTP side. Each extra
// is "NAME=value", and overrides what came before.
func Env(databaseURL string, seeds []string, extra ...string) []string {
	return append([]string{
		"RELAY_DATABASE_URL=" + databaseURL,
		"RELAY_BROKERS=" + strings.Join(seeds, ","),
		"RELAY_LISTEN=127.0.0.1:0",
	}, extra...)
}

// Relay is the relay's binary, running. Its Process has Kill, Freeze and Thaw.
type Relay struct {
	*servers.Process
	t              testing.TB
	stdout, stderr lockedBuffer
}

// StartRelay starts `relay run` with further args. No RELAY_ variable but those
// in env reaches it. If the test fails, its log is shown.
func StartRelay(t testing.TB, env []string, args ...string) *Relay {
	t.Helper()
	r := Start(t, env, append([]string{"run"}, args...)...)
	t.Cleanup(func() {
		if log := r.Log(); t.Failed() {
			t.Logf("log of relay %d:\n%s", r.Pid(), log[max(0, len(log)-8000):])
		}
	})
	return r
}

// Start starts any command of the binary.
func Start(t testing.TB, env []string, args ...string) *Relay {
	t.Helper()
	r := &Relay{t: t}
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RELAY_") }), env...)
	cmd.Stdout, cmd.Stderr = &r.stdout, &r.stderr
	var err error
	r.Process, err = servers.Spawn(cmd)
	require.NoError(t, err)
	t.Cleanup(r.Kill)
	return r
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Run runs a command of the binary to its end.
func Run(t testing.TB, env []string, args ...string) Result {
	t.Helper()
	r := Start(t, env, args...)
	code := r.Wait()
	return Result{r.stdout.String(), r.stderr.String(), code}
}

// Succeed is Run for a command that must exit with 0. It returns the standard output.
func Succeed(t testing.TB, env []string, args ...string) string {
	t.Helper()
	result := Run(t, env, args...)
	require.Zero(t, result.ExitCode, "relay %v:\n%s%s", args, result.Stdout, result.Stderr)
	return result.Stdout
}

// Log returns all that the relay has printed.
func (r *Relay) Log() string { return r.stderr.String() + r.stdout.String() }

// WaitLog waits until the log contains text.
func (r *Relay) WaitLog(text string) {
	r.t.Helper()
	Eventually(r.t, fmt.Sprintf("%q in the relay's log", text), func() bool {
		running := r.Running()
		found := strings.Contains(r.Log(), text)
		require.True(r.t, found || running, "the relay ended without logging %q", text)
		return found
	})
}

// Wait waits until the relay ends, and returns its exit status.
func (r *Relay) Wait() int {
	r.t.Helper()
	ctx, cancel := patient(r.t)
	defer cancel()
	select {
	case <-r.Done():
	case <-ctx.Done():
		r.t.Fatalf("the relay still runs after %s:\n%s", Patience, r.Log())
	}
	return r.ExitCode()
}

// Stop sends SIGTERM, and returns the exit status.
func (r *Relay) Stop() int {
	r.t.Helper()
	r.Signal(syscall.SIGTERM)
	return r.Wait()
}

// PeakRSS returns the most memory that the running relay has held, in bytes.
// It needs Linux.
func (r *Relay) PeakRSS() int64 {
	r.t.Helper()
	peak, err := r.Process.PeakRSS()
	require.NoError(r.t, err)
	return peak
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
