package daemon_test

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

const module = "github.com/outboxrelay/outbox-relay"

// requireRelays takes an installed binary through the README's steps, away from the checkout.
func requireRelays(t *testing.T, binary string) {
	t.Helper()
	db, k := rig.NewDatabase(t), rig.SharedKafka(t)
	topic, env := k.Topic(1), rig.Env(db.URL, k.Seeds)
	tool(t, t.TempDir(), env, binary, "migrate")
	enqueue(db, topic, "installed")

	run := exec.Command(binary, "run")
	run.Dir, run.Env = t.TempDir(), env
	relay, err := servers.Spawn(run)
	require.NoError(t, err)
	defer relay.Kill()
	require.Equal(t, []string{"installed"}, rig.Values(k.Collect(topic).Wait(1)))
	relay.Signal(syscall.SIGTERM)
	require.Zero(t, relay.ExitCode())
}

func TestInstallFromTheArchive(t *testing.T) {
	t.Parallel()
	dist, name := t.TempDir(), "outbox-relay_v1.2.3_"+runtime.GOOS+"_"+runtime.GOARCH
	// Without -trimpath, the build finds its dependencies in the cache.
	tool(t, root, []string{"DIST=" + dist, "VERSION=v1.2.3", "TARGETS=" + runtime.GOOS + "/" + runtime.GOARCH, "GOFLAGS=-trimpath=false"}, "deploy/dist.sh")
	tool(t, dist, nil, "shasum", "--check", "SHA256SUMS")
	tool(t, dist, nil, "tar", "-xzf", name+".tar.gz")
	binary := filepath.Join(dist, name, "relay")

	build, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	require.Contains(t, build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
	require.Contains(t, tool(t, dist, nil, binary, "version", "--json"), `"version": "v1.2.3"`)
	require.FileExists(t, filepath.Join(dist, name, "deploy/outbox-relay.service"))
	requireRelays(t, binary)
}

// publish commits the working tree to a new repository. It returns the commit,
// and settings with which the go command fetches our module from there.
func publish(t *testing.T) (commit string, env []string) {
	t.Helper()
	repository := t.TempDir()
	tree, err := filepath.Abs(root)
	require.NoError(t, err)
	env = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ALLOW_PROTOCOL=file",
		// With fixed dates, the same tree is the same version, and the module cache keeps one copy.
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z"}
	tool(t, repository, env, "git", "init", "--quiet")
	tool(t, repository, env, "git", "--work-tree", tree, "add", "--all")
	tool(t, repository, env, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Publish")

	// Dependencies come from the module cache, where go.sum has already checked them.
	tool(t, tree, []string{"GOWORK=off"}, "go", "mod", "download")
	tool(t, tree, []string{"GOWORK=off"}, "go", "mod", "graph")
	downloads := filepath.Join(strings.TrimSpace(tool(t, tree, nil, "go", "env", "GOMODCACHE")), "cache/download")
	return strings.TrimSpace(tool(t, repository, env, "git", "rev-parse", "HEAD")), append(env,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GONOPROXY="+module, "GOPROXY=file://"+downloads, "GOSUMDB=off", "GOWORK=off")
}

func TestInstallFromGit(t *testing.T) {
	t.Parallel()
	commit, env := publish(t)

	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		tool(t, bin, append(env, "GOBIN="+bin), "go", "install", "-ldflags=-s", module+"/cmd/relay@"+commit)
		require.Contains(t, tool(t, bin, nil, "./relay", "version"), commit[:12])
		requireRelays(t, filepath.Join(bin, "relay"))
	})

	t.Run("a fresh module uses every public package", func(t *testing.T) {
		dir := filepath.Dir(writeFile(t, "main.go", readFile(t, "testdata/application.go")))
		tool(t, dir, env, "go", "mod", "init", "example.com/application")
		tool(t, dir, env, "go", "get", module+"@"+commit)
		tool(t, dir, env, "go", "build", "-mod=mod", "-ldflags=-s")
		db, k := rig.NewDatabase(t), rig.SharedKafka(t)
		require.Equal(t, "consumed hello\n", tool(t, dir, nil, "./application", db.URL, k.Seeds[0], k.Topic(1)))
	})
}
