package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// A fault is one injury and its healing.
type fault struct {
	kind string
	// Faults of one lane never overlap. So two brokers of three stay up, and
	// Postgres never loses a commit, which is what the guarantees assume.
	lane   string
	weight int
	inject func(context.Context, *rand.Rand) error
}

// errMissed says that a fault found nothing to hit, and does not count.
var errMissed = errors.New("missed")

func (s *system) faults() []fault {
	leader := func(context.Context, *rand.Rand) *daemon { return s.leader() }
	anyRelay := func(_ context.Context, r *rand.Rand) *daemon { return pick(r, s.relays) }
	consumer := func(_ context.Context, r *rand.Rand) *daemon { return pick(r, s.consumers) }
	anyBroker := func(_ context.Context, r *rand.Rand) *servers.Broker { return pick(r, s.kafka.Brokers) }
	primary := func(context.Context, *rand.Rand) *servers.Postgres { return s.primary }
	standby := func(context.Context, *rand.Rand) *servers.Postgres { return s.standby }
	faults := []fault{
		{"kill the leading relay", "relays", 9, on(leader, signalDaemon(syscall.SIGKILL))},
		{"freeze the leading relay", "relays", 9, on(leader, freezeDaemon)},
		{"stop the leading relay", "relays", 9, on(leader, signalDaemon(syscall.SIGTERM))},
		{"kill any relay", "relays", 3, on(anyRelay, signalDaemon(syscall.SIGKILL))},
		{"kill a consumer", "consumers", 6, on(consumer, signalDaemon(syscall.SIGKILL))},
		{"freeze a consumer", "consumers", 3, on(consumer, freezeDaemon)},
		{"kill the transaction coordinator", "brokers", 5, on(s.coordinator, s.killBroker)},
		{"freeze the transaction coordinator", "brokers", 4, on(s.coordinator, s.freezeBroker)},
		{"kill any broker", "brokers", 3, on(anyBroker, s.killBroker)},
		{"freeze any broker", "brokers", 3, on(anyBroker, s.freezeBroker)},
		{"kill Postgres", "postgres", 4, on(primary, s.killPostgres)},
		{"freeze Postgres", "postgres", 4, on(primary, s.freezePostgres)},
		{"kill the standby", "postgres", 2, on(standby, s.killPostgres)},
		{"freeze the standby", "postgres", 2, on(standby, s.freezePostgres)},
		{"fail over to the standby", "postgres", 2, s.failOver},
	}
	for i, b := range s.kafka.Brokers {
		faults = append(faults, linkFaults("Kafka", i, b.Proxy)...)
	}
	for i, link := range s.databaseLinks {
		faults = append(faults, linkFaults("Postgres", i, link)...)
	}
	return faults
}

func on[T any](aim func(context.Context, *rand.Rand) *T, hit func(context.Context, *rand.Rand, *T) error) func(context.Context, *rand.Rand) error {
	return func(ctx context.Context, r *rand.Rand) error {
		target := aim(ctx, r)
		if target == nil {
			return errMissed
		}
		return hit(ctx, r, target)
	}
}

func pick[T any](r *rand.Rand, among []T) T { return among[r.IntN(len(among))] }

// linger waits for a random time between a tenth of longest and all of it.
func linger(ctx context.Context, r *rand.Rand, longest time.Duration) error {
	return sleep(ctx, time.Duration(float64(longest)*(0.1+0.9*r.Float64())))
}

func linkFaults(server string, i int, link *proxy.Proxy) []fault {
	lane := fmt.Sprint(server, " link ", i)
	return []fault{
		{"cut connections to " + server, lane, 4, func(context.Context, *rand.Rand) error {
			if link.Cut() == 0 {
				return errMissed
			}
			return nil
		}},
		{"delay connections to " + server, lane, 2, func(ctx context.Context, r *rand.Rand) error {
			link.Delay(time.Duration(10+r.IntN(200)) * time.Millisecond)
			defer link.Heal()
			return linger(ctx, r, 3*time.Second)
		}},
		{"black-hole connections to " + server, lane, 2, func(ctx context.Context, r *rand.Rand) error {
			link.BlackHole()
			defer link.Heal()
			if r.IntN(2) == 0 { // otherwise what was sent arrives late
				defer link.Cut()
			}
			return linger(ctx, r, 5*time.Second)
		}},
	}
}

func (s *system) leader() (leader *daemon) {
	var latest int64
	for _, relay := range s.relays {
		if since := relay.ledSince.Load(); since > latest {
			leader, latest = relay, since
		}
	}
	return leader
}

func signalDaemon(sig syscall.Signal) func(context.Context, *rand.Rand, *daemon) error {
	return func(ctx context.Context, _ *rand.Rand, d *daemon) error {
		process := d.process.Load()
		if !process.Running() {
			return errMissed
		}
		process.Signal(sig)
		return await(ctx, d.name+" to end", func(context.Context) error {
			if process.Running() {
				return errors.New("it still runs")
			}
			return nil
		})
	}
}

// About half of the freezes outlast a relay's lease.
func freezeDaemon(ctx context.Context, r *rand.Rand, d *daemon) error {
	return freeze(ctx, r, d.process.Load(), 7*time.Second)
}

func freeze(ctx context.Context, r *rand.Rand, process *servers.Process, longest time.Duration) error {
	if !process.Running() {
		return errMissed
	}
	process.Freeze()
	defer process.Thaw()
	return linger(ctx, r, longest)
}

func (s *system) coordinator(ctx context.Context, _ *rand.Rand) *servers.Broker {
	found, ok := kadm.NewClient(s.direct).FindTxnCoordinators(ctx, s.transactionalID)[s.transactionalID]
	if !ok || found.Err != nil {
		return nil
	}
	return s.kafka.Brokers[found.NodeID]
}

func (s *system) killBroker(ctx context.Context, r *rand.Rand, b *servers.Broker) error {
	b.Kill()
	if err := linger(ctx, r, 3*time.Second); err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}
	return s.awaitReplicas(ctx)
}

func (s *system) freezeBroker(ctx context.Context, r *rand.Rand, b *servers.Broker) error {
	if err := freeze(ctx, r, b.Process, 6*time.Second); err != nil {
		return err
	}
	return s.awaitReplicas(ctx)
}

func (s *system) awaitReplicas(ctx context.Context) error {
	return await(ctx, "every replica to be in sync", func(ctx context.Context) error {
		metadata, err := kadm.NewClient(s.direct).Metadata(ctx)
		metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("%s/%d has %v", p.Topic, p.Partition, p.ISR)
			}
		})
		return err
	})
}

func (s *system) killPostgres(ctx context.Context, r *rand.Rand, pg *servers.Postgres) error {
	pg.Kill()
	if err := linger(ctx, r, time.Second); err != nil {
		return err
	}
	if err := pg.Start(ctx); err != nil {
		return err
	}
	return s.awaitStandby(ctx)
}

func (s *system) freezePostgres(ctx context.Context, r *rand.Rand, pg *servers.Postgres) error {
	if err := freeze(ctx, r, pg.Process, 4*time.Second); err != nil {
		return err
	}
	return s.awaitStandby(ctx)
}

func (s *system) failOver(ctx context.Context, _ *rand.Rand) error {
	s.primary.Kill()
	s.primary.Close()
	s.primary, s.standby = s.standby, nil
	if err := s.primary.Promote(ctx); err != nil {
		return err
	}
	for _, link := range s.databaseLinks {
		link.Retarget(s.primary.Addr())
	}
	var err error
	if s.standby, err = s.primary.StartStandby(ctx, true); err != nil {
		return err
	}
	return s.awaitStandby(ctx)
}

// awaitStandby commits a write. Once that returns, the standby has all earlier ones.
func (s *system) awaitStandby(ctx context.Context) error {
	return await(ctx, "the standby to catch up", func(ctx context.Context) error {
		conn, err := pgx.Connect(ctx, s.primary.URL("postgres"))
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, "CREATE TABLE heartbeat (); DROP TABLE heartbeat")
		return err
	})
}
