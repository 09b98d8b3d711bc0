// Package doctor checks a relay's set-up in Postgres and Kafka.
//
// It never disturbs a relay: it takes no lease, writes no row or record, and
// probes Kafka under a transactional id of its own.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/admin"
)

// Level is how bad a finding is.
type Level string

// The levels. A fault stops or endangers events now; a warning is a risk, or a state to know of.
const (
	OK      Level = "ok"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is one result of a check. Its JSON names and the names of the checks are a contract.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Remedy is empty only if the level is OK.
	Remedy string `json:"remedy"`
}

// Config repeats the relay's own settings, so that they are what is checked.
type Config struct {
	// KafkaOptions is nil if no brokers are set.
	KafkaOptions       []kgo.Opt
	Name               string
	AtLeastOnce        bool
	TransactionTimeout time.Duration

	// RelayRole is the relay's Postgres role. Empty means the connected one.
	RelayRole string
	// Topics are checked besides those that the outbox has seen.
	Topics []string
	// Wait is how long a server may take to answer, or a Kafka transaction to end.
	Wait     time.Duration
	Progress admin.Progress
}

type doctor struct {
	Config
	findings []Finding
	check    string // the one that is running

	pool          *pgxpool.Pool
	server        server
	state         admin.State
	status        admin.StatusReport
	maxEventBytes int64
	uses          []topicUse

	client  *kgo.Client
	admin   *kadm.Client
	brokers kadm.BrokerDetails
	topics  map[string]topic

	// What later checks can build on.
	hasPostgres, hasSchema, hasState, hasKafka bool
	timeoutTaken, timeoutRefused, idRefused    bool
}

// Run makes every check whose groundwork holds. It stops early only if ctx ends.
func Run(ctx context.Context, pool *pgxpool.Pool, config Config) ([]Finding, error) {
	d := &doctor{Config: config, pool: pool}
	always, transactional := true, false
	checks := []struct {
		name  string
		given *bool
		run   func(context.Context) error
	}{
		{"postgres", &always, d.checkPostgres},
		{"durability", &d.hasPostgres, d.checkDurability},
		{"schema", &d.hasPostgres, d.checkSchema},
		{"grants", &d.hasSchema, d.checkGrants},
		{"leader", &d.hasSchema, d.checkLeader},
		{"pause", &d.hasState, d.checkPause},
		{"backlog", &d.hasState, d.checkBacklog},
		{"parked", &d.hasState, d.checkParked},
		{"history", &d.hasState, d.checkHistory},
		{"fencing", &d.hasState, d.checkFencing},
		{"kafka", &always, d.checkKafka},
		{"transactions", &transactional, d.checkTransactions},
		{"transaction-timeout", &transactional, d.checkTimeout},
		{"transaction-log", &transactional, d.checkTransactionLog},
		{"checkpoint-topic", &transactional, d.checkCheckpointTopic},
		{"acls", &d.hasKafka, d.checkACLs},
		{"topics", &d.hasKafka, d.checkTopics},
		{"open-transactions", &d.hasKafka, d.checkOpenTransactions},
	}
	for i, check := range checks {
		transactional = d.hasKafka && !d.AtLeastOnce
		if !*check.given {
			continue
		}
		d.check = check.name
		d.Progress("checking", int64(i), int64(len(checks)))
		// A check may spend one Wait on purpose.
		bounded, cancel := context.WithTimeout(ctx, 3*d.Wait)
		if err := check.run(bounded); err != nil {
			d.add(Fault, "Run the doctor again. If the servers are only slow, raise --wait.", "the check failed: %v", err)
		}
		cancel()
	}
	if d.client != nil {
		d.client.Close()
	}
	return d.findings, ctx.Err()
}

func (d *doctor) add(level Level, remedy, format string, args ...any) {
	d.findings = append(d.findings, Finding{d.check, level, fmt.Sprintf(format, args...), remedy})
}

// otherwise reports that all is well, unless the running check has found something.
func (d *doctor) otherwise(format string, args ...any) {
	if !slices.ContainsFunc(d.findings, func(f Finding) bool { return f.Check == d.check }) {
		d.add(OK, "", format, args...)
	}
}

// addFor reports one finding about some names, if there are any. Format has one verb, for their list.
func (d *doctor) addFor(names []string, level Level, remedy, format string) {
	const shown = 10
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	if len(names) > 0 {
		d.add(level, remedy, format, strings.Join(names, ", "))
	}
}
