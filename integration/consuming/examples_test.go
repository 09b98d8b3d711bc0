package consuming_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

const examplesDir = "../../examples"

// example builds a program of examples/, and returns a maker of commands that run it.
func (b *bed) example(name string) func(args ...string) *exec.Cmd {
	program := filepath.Join(b.t.TempDir(), name)
	output, err := exec.Command("go", "build", "-C", examplesDir, "-ldflags=-s", "-o", program, "./"+name).CombinedOutput()
	require.NoError(b.t, err, "%s", output)
	b.db = rig.NewDatabase(b.t)
	return func(args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), rig.Env(b.db.URL, b.kafka.Seeds)...)
		return cmd
	}
}

func (c *child) stop() {
	c.Signal(syscall.SIGTERM)
	require.Zero(c.t, c.ExitCode())
}

func TestExampleEmbedded(t *testing.T) {
	b := newKafkaBed(t, 1)
	cmd := b.example("embedded")("-topic", b.topic)
	cmd.Stdin = strings.NewReader("one\ntwo\n")
	program := startChild(t, cmd)
	require.Equal(t, []string{"one", "two"}, rig.Values(b.kafka.Collect(b.topic).Wait(2)))
	program.stop()
}

func TestExampleConsumer(t *testing.T) {
	b := newKafkaBed(t, 1)
	payments := []*kgo.Record{b.record(1), b.record(1), b.record(2), b.record(3)}
	for _, rec := range payments {
		rec.Value = []byte(`{"account":"ada","cents":250}`)
	}
	payments[2].Value = []byte("not JSON")
	b.send(payments...)
	command := b.example("consumer")
	program := startChild(t, command("-topic", b.topic, "-group", b.cfg.Group))
	b.awaitNoLag()
	program.stop()
	require.Equal(t, 500, b.db.Int(`SELECT cents FROM accounts`))

	output, err := command("-group", b.cfg.Group, "-retry").CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(output), "still failing")
	b.db.Exec(`UPDATE inbox.dead_letters SET value = $1`, payments[0].Value)
	require.NoError(t, command("-group", b.cfg.Group, "-retry").Run())
	require.Equal(t, 750, b.db.Int(`SELECT cents FROM accounts`))
}

func TestExampleTransform(t *testing.T) {
	b := newKafkaBed(t, 1)
	words := b.kafka.Topic(1)
	b.send(&kgo.Record{Topic: b.topic, Value: []byte("to be or not")})
	program := startChild(t, b.example("transform")("-from", b.topic, "-to", words, "-group", b.cfg.Group))
	require.Equal(t, []string{"to", "be", "or", "not"}, rig.Values(b.kafka.Collect(words).Wait(4)))
	program.stop()
}

func TestExampleIsolation(t *testing.T) {
	output, err := newKafkaBed(t, 1).example("isolation")().CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, "read_uncommitted: aborted, committed\nread_committed:   committed\n", string(output))
}

func TestTheManualsGoComesFromTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\t", "")
	}
	sources := read(examplesDir+"/consumer/main.go") + read(examplesDir+"/transform/main.go")
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../docs/consuming.md"), -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		require.Contains(t, sources, snippet[1])
	}
}
