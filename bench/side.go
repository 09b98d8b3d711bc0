package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// The names of the sides, as -sides and the results file have them.
const (
	relayName        = "relay"
	debeziumName     = "debezium"
	debeziumEOSName  = "debezium-eos"
	watermillName    = "watermill"
	bareName         = "bare"
	plainName        = "plain"
	uncheckedName    = "unchecked"
	loopName         = "loop"
	parallelLoopName = "parallel-loop"
)

var sideTitles = map[string]string{
	relayName:        "Outbox Relay",
	debeziumName:     "Debezium",
	debeziumEOSName:  "Debezium, exactly-once",
	watermillName:    "Watermill",
	bareName:         "Bare limit",
	plainName:        "Plain insert",
	uncheckedName:    "A function that only inserts",
	loopName:         "Transaction per record",
	parallelLoopName: "The same, partitions in parallel",
}

// side is one way to get events from Postgres into Kafka.
type side struct {
	name  string
	store *store
	// start publishes the job's database from its first event, however often it
	// has done so before. It returns once the side's start-up is over.
	start func(context.Context, job) (*publisher, error)
}

type job struct {
	lab    *lab
	site   *site
	db     *database
	tuning tuning
}

// publisher is a side at work.
type publisher struct {
	pid     int
	db      *database // where it reads, which may be a copy of the job's
	failure func(context.Context) error
	stop    func()
}

// onCopy leaves the job's database unread, so that every run meets the backlog as
// its writers left it: in shared buffers, with no hint bits set.
func onCopy(start func(context.Context, job) (*publisher, error)) func(context.Context, job) (*publisher, error) {
	return func(ctx context.Context, j job) (p *publisher, err error) {
		if j.db, err = j.lab.createDatabase(ctx, j.db.name); err != nil {
			return nil, err
		}
		err = j.db.exec(ctx, `CREATE EXTENSION pg_prewarm;
			SELECT pg_prewarm(oid) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'i', 't')`)
		if err == nil {
			p, err = start(ctx, j)
		}
		if err != nil {
			j.db.drop(ctx)
			return nil, err
		}
		stop := p.stop
		p.stop = func() {
			stop()
			j.db.drop(ctx)
		}
		return p, nil
	}
}

// process is a child of the benchmark, with its output in a file.
type process struct {
	*servers.Process
	logFile string
}

func (l *lab) spawn(cmd *exec.Cmd) (*process, error) {
	logFile, err := os.Create(filepath.Join(l.dir, uniqueName()+".log"))
	if err != nil {
		return nil, err
	}
	defer logFile.Close()
	cmd.Stdout, cmd.Stderr = logFile, logFile
	started, err := servers.Spawn(cmd)
	return &process{started, logFile.Name()}, err
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.logFile) // an unreadable log is an empty one
	return string(text)
}

func (p *process) explain(err error) error {
	text := p.output()
	return fmt.Errorf("%w\n%s", err, text[max(0, len(text)-2000):])
}

func (p *process) failure(context.Context) error {
	if p.Running() {
		return nil
	}
	return p.explain(fmt.Errorf("exited with status %d", p.ExitCode()))
}

// awaitOutput waits for text in the output, and kills the process if it does not come.
func (p *process) awaitOutput(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := poll(ctx, 2*time.Millisecond, func() (bool, error) {
		return strings.Contains(p.output(), text) || !p.Running(), nil
	}); err != nil {
		p.Kill()
		return p.explain(fmt.Errorf("wait for %q: %w", text, err))
	}
	return p.failure(ctx)
}

func (p *process) stop() {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.Done():
	case <-time.After(10 * time.Second):
		p.Kill()
	}
}

// The sides that are Go libraries run in a copy of this program, so that their
// CPU and memory are their own.
const (
	childVariable = "BENCH_CHILD"
	childReady    = "started up"
)

type childTask struct {
	Side, DatabaseURL string
	Brokers           []string
	Tuning            tuning
}

func startChild(name string) func(context.Context, job) (*publisher, error) {
	return func(ctx context.Context, j job) (*publisher, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		task, err := json.Marshal(childTask{name, j.db.urlFrom(j.site), j.site.sideSeeds, j.tuning})
		if err != nil {
			return nil, err
		}
		cmd := exec.Command(self)
		cmd.Env = append(os.Environ(), childVariable+"="+string(task))
		child, err := j.lab.spawn(cmd)
		if err != nil {
			return nil, err
		}
		return &publisher{child.Pid(), j.db, child.failure, child.Kill}, child.awaitOutput(ctx, childReady)
	}
}

func runChild(ctx context.Context, encoded string) error {
	var task childTask
	if err := json.Unmarshal([]byte(encoded), &task); err != nil {
		return err
	}
	if task.Side == watermillName {
		return runForwarder(ctx, task)
	}
	return runPipe(ctx, task)
}
