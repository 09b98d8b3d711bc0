package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/checker"
	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/migrations"
)

const (
	writers = 8
	// patience is how long the system may stand still before the run fails.
	patience = 2 * time.Minute
)

var topics = []string{"orders", "inventory", "notifications"}

// system is everything under test, and the observer that watches it.
type system struct {
	logs string

	kafka            *servers.Kafka
	primary, standby *servers.Postgres
	// Each relay has its own link to Postgres; writers and consumers share the last.
	databaseLinks     [3]*proxy.Proxy
	relays, consumers []*daemon

	pool     *pgxpool.Pool // through the writers' link
	direct   *kgo.Client   // past the brokers' proxies
	workload *checker.Workload
	checker  *checker.Checker
	observer *checker.Consumer

	written, seen atomic.Int64
	epoch         atomic.Int32 // of the last record seen
	rolledOver    atomic.Bool
	lastSeen      atomic.Pointer[time.Time]
	// transactionalID is the relay's, once it has published.
	transactionalID string
}

func (s *system) start(ctx context.Context) error {
	if os.Getenv("RELAY_BIN") == "" {
		return errors.New("RELAY_BIN is not set: use make chaos")
	}
	if err := os.MkdirAll(s.logs, 0o755); err != nil {
		return err
	}
	starts, startCtx := errgroup.WithContext(ctx)
	starts.Go(func() error { return s.startKafka(startCtx) })
	starts.Go(func() error { return s.startPostgres(startCtx) })
	if err := starts.Wait(); err != nil {
		return err
	}

	log.Printf("the servers are up")
	s.checker = checker.New()
	var err error
	s.observer, err = checker.Consume(topics, func(record *kgo.Record) {
		s.checker.Observe(record)
		if !record.Attrs.IsControl() {
			s.seen.Add(1)
			// Partitions arrive out of step, but never by half of all epochs.
			if epoch := int32(record.ProducerEpoch); s.epoch.Swap(epoch)-epoch > math.MaxInt16/2 {
				s.rolledOver.Store(true)
			}
			s.lastSeen.Store(new(time.Now()))
		}
	}, kgo.SeedBrokers(s.kafka.DirectSeeds()...))
	if err != nil {
		return err
	}
	return s.publishFirstEvent(ctx)
}

func (s *system) startKafka(ctx context.Context) (err error) {
	s.kafka, err = servers.StartKafka(ctx, servers.KafkaOptions{Brokers: 3, Proxied: true, Properties: map[string]string{
		// A dead broker is replaced in 3 s, not 9, so that more faults fit in a run.
		"broker.session.timeout.ms":    "3000",
		"broker.heartbeat.interval.ms": "500",
		// Leadership returns to a restarted broker, which is one more upheaval.
		"leader.imbalance.check.interval.seconds": "20",
	}})
	if err != nil {
		return err
	}
	if s.direct, err = kgo.NewClient(kgo.SeedBrokers(s.kafka.DirectSeeds()...)); err != nil {
		return err
	}
	created, err := kadm.NewClient(s.direct).CreateTopics(ctx, 3, 3, nil, topics...)
	return errors.Join(err, created.Error())
}

func (s *system) startPostgres(ctx context.Context) (err error) {
	// Frequent checkpoints keep each crash recovery short.
	if s.primary, err = servers.StartPostgres(ctx, servers.PostgresOptions{Settings: map[string]string{"max_wal_size": "256MB"}}); err != nil {
		return err
	}
	if s.standby, err = s.primary.StartStandby(ctx, true); err != nil {
		return err
	}
	for i := range s.databaseLinks {
		if s.databaseLinks[i], err = proxy.New(s.primary.Addr()); err != nil {
			return err
		}
	}
	if s.pool, err = pgxpool.New(context.Background(), fmt.Sprintf("%s&pool_max_conns=%d", s.databaseURL(2), writers+2)); err != nil {
		return err
	}
	if err := errors.Join(migrations.Outbox.Up(ctx, s.pool), migrations.Inbox.Up(ctx, s.pool)); err != nil {
		return err
	}
	if _, err := s.pool.Exec(ctx, createEffects); err != nil {
		return err
	}
	if s.workload, err = checker.NewWorkload(ctx, s.pool, topics...); err != nil {
		return err
	}
	s.workload.Keys, s.workload.MaxEvents = 500, 20
	return nil
}

func (s *system) databaseURL(link int) string {
	return "postgres://postgres@" + s.databaseLinks[link].Addr() + "/postgres?sslmode=disable"
}

func (s *system) startRelay(i int) (*daemon, error) {
	return startDaemon(s.logs, fmt.Sprint("relay-", i), os.Getenv("RELAY_BIN"), []string{"run"}, []string{
		"RELAY_DATABASE_URL=" + s.databaseURL(i),
		"RELAY_BROKERS=" + strings.Join(s.kafka.Seeds(), ","),
		"RELAY_LISTEN=127.0.0.1:0",
		"RELAY_RETENTION=10s", // so that the ring turns among the faults
	})
}

// publishFirstEvent has a relay choose its transactional id.
func (s *system) publishFirstEvent(ctx context.Context) error {
	relay, err := s.startRelay(0)
	if err != nil {
		return err
	}
	defer relay.stop()
	if _, err := s.workload.Write(ctx, s.pool, "first", 1); err != nil {
		return err
	}
	return await(ctx, "the first event", func(ctx context.Context) error {
		return s.pool.QueryRow(ctx, "SELECT format('outbox-relay.%s.%s', name, identity) FROM outbox.state WHERE last_id > 0").Scan(&s.transactionalID)
	})
}

func (s *system) startDaemons() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for i := range 2 {
		relay, err := s.startRelay(i)
		if err != nil {
			return err
		}
		s.relays = append(s.relays, relay)
		name := fmt.Sprint("consumer-", i)
		consumer, err := startDaemon(s.logs, name, self, []string{consumeCommand, name, s.databaseURL(2), strings.Join(s.kafka.Seeds(), ",")}, nil)
		if err != nil {
			return err
		}
		s.consumers = append(s.consumers, consumer)
	}
	return nil
}

// write commits events at an average rate, and catches up after each outage.
func (s *system) write(ctx context.Context, seed uint64, rate float64) (stop func()) {
	start := time.Now()
	var stopped atomic.Bool
	var group sync.WaitGroup
	for i := range uint64(writers) {
		random := rand.New(rand.NewPCG(seed, 1+i))
		group.Go(func() {
			for !stopped.Load() && ctx.Err() == nil {
				if float64(s.written.Load()) > rate*time.Since(start).Seconds() {
					time.Sleep(10 * time.Millisecond)
					continue
				}
				events, err := s.workload.Transact(ctx, s.pool, random)
				s.written.Add(int64(events))
				if err != nil { // the ledger knows whether it committed
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		group.Wait()
	}
}

func (s *system) close() {
	for _, d := range append(s.relays, s.consumers...) {
		d.stop()
	}
	if s.observer != nil {
		s.observer.Close()
	}
	if s.direct != nil {
		s.direct.Close()
	}
	if s.kafka != nil {
		for _, b := range s.kafka.Brokers {
			s.keepLog(fmt.Sprint("broker-", b.ID), b.Log())
		}
		s.kafka.Close()
	}
	for name, pg := range map[string]*servers.Postgres{"primary": s.primary, "standby": s.standby} {
		if pg != nil {
			s.keepLog(name, pg.Log())
			pg.Close()
		}
	}
}

func (s *system) keepLog(name, text string) {
	if err := os.WriteFile(filepath.Join(s.logs, name+".log"), []byte(text), 0o644); err != nil {
		log.Print(err)
	}
}

// await repeats attempt until it succeeds or patience runs out.
func await(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
