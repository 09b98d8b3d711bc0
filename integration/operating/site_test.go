// Package operating_test runs the operator's commands against real servers.
package operating_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

// A site is one outbox. Its relay and its operator each have only the documented grant.
type site struct {
	*rig.Database
	t                       *testing.T
	kafka                   *rig.Kafka
	relayRole, operatorRole string
	relayEnv, env           []string
}

func newSite(t *testing.T) *site {
	t.Helper()
	return siteOn(t, rig.SharedKafka(t))
}

func siteOn(t *testing.T, kafka *rig.Kafka) *site {
	t.Helper()
	db := rig.NewOutbox(t)
	s := &site{Database: db, t: t, kafka: kafka, relayRole: db.NewRole(), operatorRole: db.NewRole()}
	db.Exec("SELECT outbox.grant_access($1, 'relay'), outbox.grant_access($2, 'operator')", s.relayRole, s.operatorRole)
	s.relayEnv, s.env = rig.Env(db.As(s.relayRole), kafka.Seeds), rig.Env(db.As(s.operatorRole), kafka.Seeds)
	return s
}

// with returns the site as an operator with further settings sees it.
func (s *site) with(settings ...string) *site {
	changed := *s
	changed.env = slices.Concat(s.env, settings)
	return &changed
}

func (s *site) startRelay(settings ...string) *rig.Relay {
	s.t.Helper()
	r := rig.StartRelay(s.t, slices.Concat(s.relayEnv, settings))
	r.WaitLog("leading")
	return r
}

// enqueue commits one transaction. Each event is "topic key payload".
func (s *site) enqueue(events ...string) {
	s.t.Helper()
	s.Exec(`SELECT outbox.enqueue(split_part(e, ' ', 1), split_part(e, ' ', 2), split_part(e, ' ', 3)) FROM unnest($1::text[]) AS e`, events)
}

func (s *site) await(what, condition string) {
	s.t.Helper()
	rig.Eventually(s.t, what, func() bool { return rig.Value[bool](s.Database, "SELECT "+condition+" FROM outbox.status") })
}

// settle waits until the mirror shows that every event is published or parked.
func (s *site) settle() {
	s.t.Helper()
	s.await("an empty backlog", "backlog = 0")
}

// run requires a command's exit status, and returns all that it printed.
func (s *site) run(exitCode int, args ...string) string {
	s.t.Helper()
	result := rig.Run(s.t, s.env, args...)
	require.Equal(s.t, exitCode, result.ExitCode, "relay %s\n%s%s", strings.Join(args, " "), result.Stdout, result.Stderr)
	return result.Stdout + result.Stderr
}

// ask requires a command's exit status, and returns its JSON report.
func ask[T any](s *site, exitCode int, args ...string) (report T) {
	s.t.Helper()
	result := rig.Run(s.t, s.env, append([]string{"--json"}, args...)...)
	require.Equal(s.t, exitCode, result.ExitCode, "relay %s\n%s%s", strings.Join(args, " "), result.Stdout, result.Stderr)
	require.NoError(s.t, json.Unmarshal([]byte(result.Stdout), &report), result.Stdout+result.Stderr)
	return report
}

func (s *site) records(topic string) []*kgo.Record {
	s.t.Helper()
	return s.kafka.Collect(topic).Drain()
}

// produce sends copies of records to their partitions, outside any transaction.
func (s *site) produce(records ...*kgo.Record) {
	s.t.Helper()
	client := s.kafka.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, r := range records {
		duplicate := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers}
		require.NoError(s.t, client.ProduceSync(s.t.Context(), duplicate).FirstErr())
	}
}

func (s *site) deleteTopic(topic string) {
	s.t.Helper()
	_, err := s.kafka.Admin.DeleteTopic(s.t.Context(), topic)
	require.NoError(s.t, err)
	rig.Eventually(s.t, "the end of "+topic, func() bool {
		topics, err := s.kafka.Admin.ListTopics(s.t.Context(), topic)
		return err == nil && !topics.Has(topic)
	})
}

func (s *site) checkpointTopic() string { return "outbox-relay." + s.Name }

// openTransaction leaves a Kafka transaction of another producer open on a topic's first partition.
func (s *site) openTransaction(id, topic string) *kgo.Client {
	s.t.Helper()
	client := s.kafka.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(2*rig.Patience), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(s.t, client.BeginTransaction())
	require.NoError(s.t, client.ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Key: []byte("k")}).FirstErr())
	return client
}
