// Package debezium runs Debezium's outbox router on a real Kafka Connect worker,
// for the benchmark to compare with and for the tests of moving over from it.
//
// The worker runs in distributed mode on loopback, from jars pinned in
// connect.lock. Postgres needs wal_level=logical.
package debezium

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// Version is the release of Debezium that connect.lock pins.
const Version = "3.7.1.Final"

//go:embed connect.lock
var lock string

// WorkerOptions describes a Kafka Connect worker. With only Brokers it suits a test.
type WorkerOptions struct {
	// Brokers are the seeds of the cluster that holds the worker's own topics.
	Brokers []string
	// ExactlyOnce makes every connector publish in Kafka transactions.
	ExactlyOnce bool
	// Production gives the JVM the flags of Kafka's start script, for measuring.
	Production bool
	// HeapMB is the largest heap. The default is 2,048, as in that script.
	HeapMB int
}

// Worker is a running Kafka Connect cluster of one.
type Worker struct {
	*servers.Process
	// Group is the worker's group id, and the prefix of its three topics.
	Group string

	exactlyOnce bool
	addr, dir   string
	remove      func()
}

// StartWorker starts a worker and waits until it takes connectors.
func StartWorker(ctx context.Context, opts WorkerOptions) (*Worker, error) {
	jars, err := servers.Jars(ctx, lock)
	if err != nil {
		return nil, err
	}
	w := &Worker{Group: "connect-" + strings.ToLower(rand.Text()[:8]), exactlyOnce: opts.ExactlyOnce}
	if w.addr, err = servers.FreeAddr(); err != nil {
		return nil, err
	}
	if w.dir, w.remove, err = servers.TempDir("connect"); err != nil {
		return nil, err
	}
	if err := w.start(ctx, opts, jars); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) start(ctx context.Context, opts WorkerOptions, jars []string) error {
	if err := os.WriteFile(filepath.Join(w.dir, "worker.properties"), []byte(w.properties(opts)), 0o600); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(w.dir, "worker.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	flags := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}
	if opts.Production {
		flags = []string{"-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15"}
	}
	heap := cmp.Or(opts.HeapMB, 2048)
	cmd := exec.Command("java", append(flags, fmt.Sprintf("-Xms%dm", min(heap, 256)), fmt.Sprintf("-Xmx%dm", heap),
		"-XX:+ExitOnOutOfMemoryError", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"org.apache.kafka.connect.cli.ConnectDistributed", "worker.properties")...)
	cmd.Env = append(os.Environ(), "CLASSPATH="+strings.Join(jars, string(os.PathListSeparator)))
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, log, log
	if w.Process, err = servers.Spawn(cmd); err != nil {
		return err
	}
	return w.await(ctx, "start Kafka Connect", func() (bool, error) {
		return w.call(ctx, http.MethodGet, "/health", nil, nil) == nil, nil
	})
}

func (w *Worker) properties(opts WorkerOptions) string {
	support := "disabled"
	if opts.ExactlyOnce {
		support = "enabled"
	}
	return fmt.Sprintf(`bootstrap.servers=%s
listeners=http://%s
exactly.once.source.support=%s
group.id=%[4]s
config.storage.topic=%[4]s-configs
offset.storage.topic=%[4]s-offsets
status.storage.topic=%[4]s-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
offset.storage.partitions=1
status.storage.partitions=1
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
header.converter=org.apache.kafka.connect.storage.StringConverter
connector.client.config.override.policy=All
scheduled.rebalance.max.delay.ms=0
plugin.discovery=service_load
topic.tracking.enable=false
`, strings.Join(opts.Brokers, ","), w.addr, support, w.Group)
}

// Log returns the warnings and errors that the worker has logged.
func (w *Worker) Log() string {
	log, _ := os.ReadFile(filepath.Join(w.dir, "worker.log")) // absent once closed
	return string(log)
}

// Close kills the worker and deletes its files. Its topics and slots remain.
func (w *Worker) Close() {
	w.Kill()
	w.remove()
}

// await repeats done until it is true or fails, the worker ends or three minutes pass.
func (w *Worker) await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		ok, err := done()
		if ok {
			return nil
		}
		if err == nil {
			select {
			case <-time.After(50 * time.Millisecond):
				continue
			case <-w.Done():
				err = fmt.Errorf("the worker exited with status %d", w.ExitCode())
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		log := w.Log()
		return fmt.Errorf("%s: %w\n%s", what, err, log[max(0, len(log)-3000):])
	}
}

// refusal is an error reply of Connect's REST interface.
type refusal struct {
	status int
	body   []byte
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %s", r.status, r.body) }

func (w *Worker) call(ctx context.Context, method, path string, body, reply any) error {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+w.addr+path, &content)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: 2 * time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= 300:
		return refusal{response.StatusCode, text}
	case reply != nil:
		return json.Unmarshal(text, reply)
	}
	return nil
}
