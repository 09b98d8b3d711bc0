package dedupe

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config describes one member of a consumer group. Brokers, Group and Topics
// are required; any other zero field means a safe default.
type Config struct {
	// Brokers are the seed addresses. An element may be a comma-separated list.
	Brokers []string
	// Group is the consumer group. Each group handles every record once.
	Group string
	// Topics are the topics to read. An element may be a comma-separated list.
	Topics []string

	// InstanceID is a name that this member keeps across restarts and shares
	// with no other, such as a StatefulSet pod's. With it, a restarted member
	// resumes at once, even after a crash, but one that stops for good keeps
	// its partitions until the session timeout.
	InstanceID string

	// Key gives the idempotency key of a record from another producer. When it
	// is nil or returns "", the idempotency-key header serves; a record with
	// neither is known by its offset alone.
	Key func(*kgo.Record) string
	// Window is how long Consume remembers a key, counted back from the point
	// that the group has consumed to. The default is 7 days.
	Window time.Duration

	// BatchSize is the most records in one transaction. The default is 1,000.
	BatchSize int
	// Timeout cancels the context of a handler that takes longer, which counts
	// as a failure. The default is 30 seconds.
	Timeout time.Duration
	// MaxBackoff is the longest pause between retries. The default is 10 seconds.
	MaxBackoff time.Duration

	// KafkaOptions add TLS, SASL and tuning. Those that would weaken the
	// guarantee are overridden.
	KafkaOptions []kgo.Opt
	// Hooks report counts, lag and failures.
	Hooks Hooks
	// Logger gets failures and changes of assignment. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	maxNameBytes = 255
	maxTimeout   = 24 * time.Hour
)

var legalTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// resolved returns c checked, and with its defaults filled in.
func (c Config) resolved() (Config, error) {
	c.Brokers, c.Topics = splitList(c.Brokers), splitList(c.Topics)
	c.Window = cmp.Or(c.Window, 7*24*time.Hour)
	c.BatchSize = cmp.Or(c.BatchSize, 1000)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("group", c.Group)
	if err := c.check(); err != nil {
		return c, fmt.Errorf("dedupe: %w", err)
	}
	return c, nil
}

func (c Config) check() error {
	switch {
	case len(c.Brokers) == 0:
		return errors.New("Config.Brokers is empty")
	case len(c.Topics) == 0:
		return errors.New("Config.Topics is empty")
	case c.Window < time.Second:
		return fmt.Errorf("Config.Window is %v, and must be at least 1s", c.Window)
	case c.BatchSize < 0:
		return errors.New("Config.BatchSize is negative")
	case c.Timeout < time.Millisecond || c.Timeout > maxTimeout:
		return fmt.Errorf("Config.Timeout is %v, and must be from 1ms to 24h", c.Timeout)
	case c.MaxBackoff < time.Millisecond:
		return fmt.Errorf("Config.MaxBackoff is %v, and must be at least 1ms", c.MaxBackoff)
	case c.InstanceID != "" && !legalTopic.MatchString(c.InstanceID):
		return fmt.Errorf("Config.InstanceID %q may hold only letters, digits, '.', '_' and '-'", c.InstanceID)
	}
	for _, topic := range c.Topics {
		if !legalTopic.MatchString(topic) {
			return fmt.Errorf("Config.Topics holds %q, which is not a legal topic name", topic)
		}
	}
	return checkName("Config.Group", c.Group)
}

// checkName refuses stray white space instead of trimming it: a group by
// another name would handle every record again.
func checkName(field, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s is empty", field)
	case len(name) > maxNameBytes:
		return fmt.Errorf("%s is longer than %d bytes", field, maxNameBytes)
	case name != strings.TrimSpace(name):
		return fmt.Errorf("%s %q begins or ends with white space", field, name)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return fmt.Errorf("%s %q is not valid text", field, name)
	}
	return nil
}

func splitList(list []string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(list, ","), ",") {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}
