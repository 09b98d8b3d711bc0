package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// lab holds the servers, the peers' settings and the results so far.
type lab struct {
	options
	home     *site
	kafka    *servers.Kafka // nil if it was already running
	admin    *pgxpool.Pool
	workers  map[workerKind]*debezium.Worker
	settings settings
	results  *results
	section  string // the one being measured
	dir      string
	relayBin string
	closers  []func()
}

var postgresSettings = map[string]string{
	"wal_level":      "logical",
	"shared_buffers": "1GB",
	// A checkpoint or a vacuum would fall on one side's run by chance.
	"autovacuum":         "off",
	"checkpoint_timeout": "1h",
	"max_wal_size":       "16GB",
	"min_wal_size":       "2GB",
}

func openLab(ctx context.Context, opts options, stored *results) (*lab, error) {
	l := &lab{options: opts, results: stored, workers: map[workerKind]*debezium.Worker{}}
	if err := l.open(ctx); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) open(ctx context.Context) error {
	if err := readJSON(settingsFile, &l.settings); err != nil {
		return err
	}
	dir, remove, err := servers.TempDir("bench")
	if err != nil {
		return err
	}
	l.dir, l.closers = dir, append(l.closers, remove)
	if err := l.startServers(ctx); err != nil {
		return err
	}
	if l.admin, err = connect(ctx, l.postgres, 2); err != nil {
		return err
	}
	if l.home, err = newSite(l.brokers); err != nil {
		return err
	}
	l.closers = append(l.closers, l.admin.Close, l.home.close)
	machine, err := l.describeMachine(ctx)
	if err != nil {
		return err
	}
	if machine != l.results.Machine {
		*l.results = results{Machine: machine} // figures from two machines make no ratio
	}
	if l.kafka == nil {
		return nil
	}
	return l.warmBrokers(ctx, l.home)
}

func (l *lab) startServers(ctx context.Context) error {
	var starts errgroup.Group
	var postgres *servers.Postgres
	if l.postgres == "" {
		starts.Go(func() (err error) {
			postgres, err = servers.StartPostgres(ctx, servers.PostgresOptions{Durable: true, Settings: postgresSettings})
			return err
		})
	}
	if l.brokers == nil {
		starts.Go(func() (err error) {
			l.kafka, err = servers.StartKafka(ctx, servers.KafkaOptions{Production: true, Proxied: true})
			return err
		})
	}
	if l.relayBin = os.Getenv("RELAY_BIN"); l.relayBin == "" {
		l.relayBin = filepath.Join(l.dir, "relay")
		starts.Go(func() error {
			if out, err := exec.CommandContext(ctx, "go", "build", "-o", l.relayBin, "./cmd/relay").CombinedOutput(); err != nil {
				return fmt.Errorf("build the relay: %w\n%s", err, out)
			}
			return nil
		})
	}
	err := starts.Wait()
	if postgres != nil {
		l.postgres, l.closers = postgres.URL("postgres"), append(l.closers, postgres.Close)
	}
	if l.kafka != nil {
		l.brokers, l.closers = l.kafka.DirectSeeds(), append(l.closers, l.kafka.Close)
	}
	return err
}

// warmBrokers has the brokers' JVMs compile the paths of large and of small transactions.
func (l *lab) warmBrokers(ctx context.Context, at *site) error {
	if l.quick {
		return nil
	}
	log.Print("warming Kafka")
	err := l.withBacklog(ctx, at, bare.store, smallEvents, 300_000, func(b *backlog) error {
		return repeat(3, func() error {
			_, err := l.drain(ctx, b, bare, l.settings.of(bare, smallEvents.profile))
			return err
		})
	})
	if err != nil {
		return err
	}
	// The JVMs share the cores, so each further broker takes as long again.
	return repeat(len(at.seeds), func() error { return errors.Join(l.warmLive(ctx, at, bare), l.warmLive(ctx, at, relay)) })
}

// warmLive runs enough small transactions through a side for a JVM to finish compiling.
func (l *lab) warmLive(ctx context.Context, at *site, s *side) error {
	return l.withFlow(ctx, at, s, l.settings.of(s, latencyProfile), func(f *flow) error {
		_, err := f.offer(ctx, 3000, 1, 15*time.Second)
		return err
	})
}

func (l *lab) close() {
	for kind := range l.workers {
		l.closeWorker(kind)
	}
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
}

func (l *lab) wants(side string) bool { return slices.Contains(l.sides, side) }

// wantsCase applies -case, in the sections that have drains and rates.
func (l *lab) wantsCase(name string) bool {
	return !slices.Contains([]string{"drain", "latency", "delay", "brokers"}, l.section) || strings.Contains(name, l.cases)
}

// eachSide measures those of sides that were asked for, and goes on after a failure.
func (l *lab) eachSide(sides []*side, measure func(*side) error) error {
	var errs []error
	for _, s := range sides {
		if !l.wants(s.name) {
			continue
		}
		if err := measure(s); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	return errors.Join(errs...)
}

// takeTurns measures each side once in each round, so that a slow spell of the machine falls on all.
// A side that fails sits out the later rounds.
func (l *lab) takeTurns(sides []*side, measure func(*side) error) error {
	rounds := l.runs
	if slices.Contains([]string{"drain", "latency", "writers"}, l.section) {
		rounds = 2*l.runs - 1 // their ratios lie closest to the targets
	}
	var errs []error
	failed := map[*side]bool{}
	for range rounds {
		errs = append(errs, l.eachSide(sides, func(s *side) (err error) {
			if !failed[s] {
				err = measure(s)
				failed[s] = err != nil
			}
			return err
		}))
	}
	return errors.Join(errs...)
}

// record adds one run's value to a figure of the current section.
func (l *lab) record(name string, m metric, side string, value float64) {
	log.Printf("%s: %s: %s: %s %s", l.section, name, side, number(value), m)
	l.results.add(figureKey{l.section, name, m, side}, value)
}

func (l *lab) scaled(n int) int { return int(math.Ceil(float64(n) * l.scale)) }

func (l *lab) scaledTime(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*l.scale), min(d, 300*time.Millisecond))
}

// flushDisks keeps the writing back of one run's files out of the next run.
func (l *lab) flushDisks() {
	if !l.quick {
		syscall.Sync()
	}
}

func repeat(times int, do func() error) error {
	for range times {
		if err := do(); err != nil {
			return err
		}
	}
	return nil
}

// uniqueName is legal for a database, a slot, a topic and a group.
func uniqueName() string { return "bench_" + strings.ToLower(rand.Text()[:10]) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// poll repeats done, a period apart, until it is true or fails.
func poll(ctx context.Context, period time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, period); err != nil {
			return err
		}
	}
}

// cleanUp runs undo even if ctx has ended. Its failure spoils no figure, so it is only logged.
func cleanUp(ctx context.Context, what string, undo func(context.Context) error) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if err := undo(limited); err != nil {
		log.Printf("%s: %v", what, err)
	}
}
