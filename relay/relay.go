// Package relay publishes the events in a database's outbox to Kafka: each
// Postgres transaction whole, in order and exactly once. It is the code behind
// `relay run`, for applications that would rather not run a daemon.
//
// Run a [Relay] in every instance of the application. One of them holds the
// lease and publishes; the others stand by.
package relay

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
)

// readLimits bound one read, and so the relay's memory.
var readLimits = cursor.Limits{Rows: 4096, Bytes: 2 << 20}

// backlogs is global because memory is: many relays that drain at once each read less.
var backlogs engine.Backlogs

// A Relay publishes one database's events.
type Relay struct{ engine *engine.Engine }

// New checks config and returns a relay that has not yet touched either server.
// It will use up to five of the pool's connections at once, in any query mode.
// While it is idle it keeps one waiting, but only if that leaves the pool four.
func New(pool *pgxpool.Pool, config Config) (*Relay, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	broker, err := kafka.New(append(slices.Clone(config.KafkaOptions), kgo.SeedBrokers(config.Brokers...)))
	if err != nil {
		return nil, fmt.Errorf("the Kafka settings: %w", err)
	}
	host, _ := os.Hostname() // only a label; the random part makes the name unique
	settings := engine.Config{
		Holder:             fmt.Sprintf("%s/%d/%.8s", host, os.Getpid(), rand.Text()),
		Name:               config.Name,
		Priority:           config.Priority,
		AtLeastOnce:        config.AtLeastOnce,
		Retention:          config.Retention,
		TransactionTimeout: config.TransactionTimeout,
		MaxParkedEvents:    config.MaxParkedEvents,
		Batch:              readLimits,
		Backlogs:           &backlogs,
		Logger:             config.Logger,
	}
	if config.OnCommit != nil {
		settings.OnCommit = func(events int, took, lag time.Duration) { config.OnCommit(Commit{events, took, lag}) }
	}
	return &Relay{engine.New(pgstore.New(pool), broker, settings)}, nil
}

// Run publishes, or stands by, until ctx is done. It then commits or aborts
// what is under way, hands the lease over and returns nil. It rides out
// outages of either server, and returns an error, which names the remedy, only
// when a person must act. It may then be called again, but never twice at once.
func (r *Relay) Run(ctx context.Context) error { return r.engine.Run(ctx) }

// Stats returns the relay's state and counts. It is safe to call from any goroutine.
func (r *Relay) Stats() Stats { return Stats(r.engine.Stats()) }

// Stats is a relay's present state, and its counts since [New].
type Stats struct {
	Leader bool // it holds the lease
	Ready  bool // it is leading or standing by, and nothing is failing
	// Activity is starting, standby, recovering, publishing, paused, stalled or stopped.
	Activity string
	// Fault says why it cannot publish, or is empty.
	Fault        string
	LastID       int64 // the last relayed id
	Events       int64 // published
	Commits      int64 // Kafka transactions
	Aborts       int64 // Kafka transactions that failed, or whose outcome had to be looked up
	Fencings     int64 // times that Kafka had given its transactional id to another session
	Forks        int64 // times that it found the database's history changed
	ParkedEvents int64 // as the leader counts them; 0 on a standby
}

// Commit describes one committed Kafka transaction.
type Commit struct {
	Events   int           // how many it published
	Duration time.Duration // from its first record to its commit
	Lag      time.Duration // from the start of its first Postgres transaction to its commit
}
