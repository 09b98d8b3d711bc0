package relay

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// Config sets a [Relay] up. Only Brokers is required; a zero field means a safe default.
type Config struct {
	// Brokers are seeds, as host:port. An element may be a comma-separated list.
	Brokers []string
	// Name is part of the checkpoint topic's name and of the transactional id.
	// The default is the one that the database has published under or, at first,
	// the database's own name. Databases may share one. It has up to 100 letters,
	// digits, dots, underscores and hyphens.
	Name string
	// Retention is how long published events stay for replay, at least a second.
	// The default is an hour.
	Retention time.Duration
	// AtLeastOnce is for brokers without transactions. After a fault events
	// may repeat, and consumers may see part of a Postgres transaction.
	AtLeastOnce bool
	// TransactionTimeout is how long consumers wait for a relay that died with no
	// standby, from a second to 24 hours. The default is 30 seconds, or the broker's
	// maximum if that is less. A transaction that needs longer to send is given longer.
	TransactionTimeout time.Duration
	// MaxParkedEvents is how many events may be parked, because Kafka refuses
	// them or one before them, until the relay stops advancing. The default is 1,000,000.
	MaxParkedEvents int64
	// Priority makes a leader hand over to a standby whose value is higher.
	Priority int32
	// KafkaOptions are for TLS, SASL, compression and the like. Those that
	// the guarantees rest on are overridden, or refused by [New].
	KafkaOptions []kgo.Opt
	// Logger gets no payloads, keys or secrets. The default is [slog.Default].
	Logger *slog.Logger
	// OnCommit is called after each commit of events. Publishing waits for it.
	OnCommit func(Commit)
}

var legalName = regexp.MustCompile(`^[A-Za-z0-9._-]{0,100}$`)

// complete checks the config and fills in its defaults.
func (c Config) complete() (Config, error) {
	var seeds []string
	for seed := range strings.SplitSeq(strings.Join(c.Brokers, ","), ",") {
		if seed = strings.TrimSpace(seed); seed != "" {
			seeds = append(seeds, seed)
		}
	}
	c.Brokers, c.Name = seeds, strings.TrimSpace(c.Name)
	c.Retention = cmp.Or(c.Retention, time.Hour)
	c.TransactionTimeout = cmp.Or(c.TransactionTimeout, engine.DefaultTransactionTimeout)
	c.MaxParkedEvents = cmp.Or(c.MaxParkedEvents, 1_000_000)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	switch {
	case len(c.Brokers) == 0:
		return c, errors.New("no brokers are given")
	case !legalName.MatchString(c.Name):
		return c, fmt.Errorf("the name %.120q must be up to 100 letters, digits, dots, underscores and hyphens", c.Name)
	case c.Retention < time.Second:
		return c, fmt.Errorf("the retention must be at least 1s, not %s", c.Retention)
	case c.TransactionTimeout < time.Second || c.TransactionTimeout > 24*time.Hour:
		return c, fmt.Errorf("the transaction timeout must be from 1s to 24h, not %s", c.TransactionTimeout)
	case c.MaxParkedEvents < 0:
		return c, fmt.Errorf("the limit on parked events must be positive, not %d", c.MaxParkedEvents)
	}
	return c, nil
}
