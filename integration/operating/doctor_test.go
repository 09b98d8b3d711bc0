package operating_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/doctor"
)

type examination struct {
	t        *testing.T
	Findings []doctor.Finding
}

// examine runs the doctor, and requires a remedy for all that is not well.
func (s *site) examine(exitCode int, args ...string) examination {
	s.t.Helper()
	e := ask[examination](s, exitCode, append([]string{"doctor"}, args...)...)
	e.t = s.t
	for _, f := range e.Findings {
		require.Equal(s.t, f.Level == doctor.OK, f.Remedy == "", f)
	}
	return e
}

func (e examination) has(check string, level doctor.Level, text string) bool {
	return slices.ContainsFunc(e.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Level == level && strings.Contains(f.Message+" "+f.Remedy, text)
	})
}

func (e examination) require(check string, level doctor.Level, text string) {
	e.t.Helper()
	require.True(e.t, e.has(check, level, text), "no %s on %s with %q in %+v", level, check, text, e.Findings)
}

func TestDoctorFindsFaultsInPostgres(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	as := func(url string) *site { return s.with("RELAY_DATABASE_URL=" + url) }
	found := as(s.As(s.relayRole)).examine(0)
	found.require("grants", "ok", s.relayRole)
	found.require("leader", "warning", "no relay is running")
	found.require("checkpoint-topic", "ok", "will create")
	s.examine(0).require("grants", "skipped", "--relay-role")
	s.examine(1, "--relay-role", "nobody_at_all").require("grants", "fault", "does not exist")

	closed := rig.StartProxy(t, s.Addr())
	closed.Refuse()
	found = as(s.Via(closed.Addr())).examine(1)
	found.require("postgres", "fault", "cannot reach Postgres")
	found.require("kafka", "ok", "")
	as(rig.NewDatabase(t).URL).examine(1).require("schema", "fault", "not installed")
	stranger := s.NewRole()
	as(s.As(stranger)).examine(1).require("grants", "fault", "grant_access('"+stranger+"', 'relay')")

	s.Exec("REVOKE EXECUTE ON FUNCTION outbox.park FROM " + s.relayRole)
	s.Exec("GRANT USAGE ON SCHEMA outbox TO PUBLIC; GRANT EXECUTE ON FUNCTION outbox.cancel TO PUBLIC")
	s.Exec("ALTER ROLE " + s.operatorRole + " SET synchronous_commit = off")
	s.Exec("SELECT outbox.configure(paused => true, retention_paused => true)")
	s.enqueue(s.kafka.Topic(1) + " k v")
	s.Exec("UPDATE outbox.events SET created_at = now() - interval '10 minutes'")
	found = s.examine(1, "--relay-role", s.relayRole)
	found.require("grants", "fault", "outbox.park")
	found.require("grants", "warning", "every role")
	found.require("durability", "warning", "synchronous_commit is off")
	found.require("pause", "warning", "publishing is paused")
	found.require("pause", "warning", "retention is paused")
	found.require("backlog", "warning", "has waited 1")

	s.Exec("CALL outbox.finish_migration(3)")
	s.examine(1).require("schema", "fault", "version 3")
}

func TestDoctorFindsAStandbyAndAServerWithoutFsync(t *testing.T) {
	t.Parallel()
	primary := rig.StartPostgres(t, servers.PostgresOptions{Settings: map[string]string{"fsync": "off"}})
	standby, err := primary.StartStandby(t.Context(), false)
	require.NoError(t, err)
	t.Cleanup(standby.Close)
	s := &site{t: t, env: rig.Env(primary.URL("postgres"), nil)}
	found := s.examine(1)
	found.require("durability", "warning", "fsync is off")
	found.require("kafka", "fault", "RELAY_BROKERS")
	s.with("RELAY_DATABASE_URL="+standby.URL("postgres")).examine(1).require("postgres", "fault", "standby")
}

func TestDoctorFindsFaultsInKafka(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	small, deleted, missing := s.kafka.Topic(1, "max.message.bytes=5000"), s.kafka.Topic(1), s.kafka.TopicName()
	s.enqueue(small+" k v", deleted+" k v")
	relay := s.startRelay()
	s.settle()
	relay.Stop()
	s.deleteTopic(deleted)
	s.kafka.ConfigureTopic(s.checkpointTopic(), "cleanup.policy", "compact,delete")
	s.kafka.DeleteRecords(s.checkpointTopic(), -1)

	found := s.examine(1, "--topic", missing, "--transaction-timeout", "16m")
	found.require("transaction-timeout", "warning", "above the brokers' maximum of 15m0s")
	found.require("transaction-log", "warning", "the loss of one broker")
	found.require("checkpoint-topic", "fault", "cleanup.policy=compact,delete")
	found.require("checkpoint-topic", "fault", "is empty")
	found.require("topics", "fault", "do not exist: "+missing)
	found.require("topics", "warning", "were published to them: "+deleted)
	found.require("topics", "warning", "would be parked: "+small)
	s.examine(1, "--name", "renamed").require("leader", "fault", "under the name "+s.Name)

	closed := s.kafka.Proxy()
	closed.Refuse()
	s.with("RELAY_BROKERS="+closed.Addr()).examine(1, "--wait", "1s").require("kafka", "fault", "cannot reach Kafka")
}

func TestDoctorFindsRepeatedFencingAndAFork(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	w := rig.NewWorkload(t, s.Database, s.kafka.Topic(1))
	relay := s.startRelay()
	id := rig.Value[string](s.Database, "SELECT 'outbox-relay.' || name || '.' || identity FROM outbox.state")
	for range 3 {
		_, _, err := s.kafka.Client(kgo.TransactionalID(id)).ProducerID(t.Context())
		require.NoError(t, err)
		w.Commit("k", 1)
		s.settle()
	}
	s.examine(0).require("fencing", "warning", "3 times")

	relay.Stop()
	s.Exec("UPDATE outbox.relay_state SET marks = '{}'") // as if the relay's last writes were lost
	s.startRelay().WaitLog("history changed")
	s.examine(0).require("history", "warning", "history changed")
}

// No Apache Kafka that we support lacks transactions, so a fake speaks the protocol of one that did.
func TestDoctorFindsBrokersWithoutTransactions(t *testing.T) {
	t.Parallel()
	versions := kversion.V3_9_0()
	versions.SetMaxKeyVersion(26, -1) // EndTxn
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.MaxVersions(versions))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	s := siteOn(t, rig.KafkaAt(t, cluster.ListenAddrs()))
	s.examine(1).require("transactions", "fault", "--at-least-once")
	s.examine(0, "--at-least-once")
}
