package operating_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/doctor"
	"github.com/outboxrelay/outbox-relay/internal/verify"
)

// These faults need brokers of their own, which are slow to start, so they share three.
func TestOnAPrivateCluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartKafka(t, servers.KafkaOptions{Brokers: 3, TransactionVersion: 1, Listeners: map[string]string{"USERS": "SASL_PLAINTEXT"},
		Properties: map[string]string{
			"authorizer.class.name":                      "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":                                "User:ANONYMOUS",
			"sasl.enabled.mechanisms":                    "PLAIN",
			"listener.name.users.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_relay="secret";`,
			"transaction.partition.verification.enable":  "false",
			"auto.create.topics.enable":                  "true",
			"log.cleaner.backoff.ms":                     "200",
			"log.initial.task.delay.ms":                  "0",
			"log.retention.check.interval.ms":            "200",
		}})
	for _, step := range []struct {
		name string
		run  func(*site, *servers.Kafka)
	}{
		{"a sound set-up has no finding", soundSetUp},
		{"compaction and retention are not loss", cleanedTopics},
		{"nor is compaction while verify reads", compactionDuringVerify},
		{"a hanging transaction", hangingTransaction},
		{"missing ACLs", missingACLs},
		{"a broker is down", brokerDown},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(siteOn(t, rig.KafkaAt(t, cluster.Seeds())), cluster) })
	}
}

// eventually repeats an examination, since a change reaches each broker in its own time.
func (s *site) eventually(check string, level doctor.Level, text string, args ...string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("a %s on %s with %q", level, check, text), func() bool {
		var found examination
		require.NoError(s.t, json.Unmarshal([]byte(rig.Run(s.t, s.env, append([]string{"doctor", "--json"}, args...)...).Stdout), &found))
		return found.has(check, level, text)
	})
}

func soundSetUp(s *site, _ *servers.Kafka) {
	s.enqueue(s.kafka.Topic(2) + " k v")
	s.startRelay()
	s.settle()
	found := s.examine(0, "--relay-role", s.relayRole)
	found.require("open-transactions", "ok", "")
	for _, f := range found.Findings {
		require.True(s.t, f.Level == "ok" || f.Check == "durability", f)
	}
	s.examine(0, "--topic", s.kafka.TopicName()).require("topics", "warning", "will create")

	elsewhere := s.with("RELAY_BROKERS=" + rig.SharedKafka(s.t).Seeds[0])
	elsewhere.examine(1).require("kafka", "fault", "has published to the cluster")
	require.Contains(s.t, elsewhere.run(1, "verify"), "RELAY_BROKERS reaches")
	require.Contains(s.t, elsewhere.run(1, "replay", "--all"), "RELAY_BROKERS reaches")
}

func cleanedTopics(s *site, _ *servers.Kafka) {
	compacted := s.kafka.Topic(1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=1")
	expiring := s.kafka.Topic(1, "retention.ms=1")
	s.enqueue(compacted+" a old", compacted+" gone old", expiring+" k v")
	s.enqueue(compacted + " a new")
	s.Exec("SELECT outbox.enqueue($1, 'gone', NULL::text, tombstone => true)", compacted)
	s.startRelay()
	s.settle()
	rig.Eventually(s.t, "Kafka to clean up", func() bool {
		s.produce(&kgo.Record{Topic: compacted, Key: []byte("roll")}) // only closed segments are compacted
		report := ask[verify.Report](s, 0, "verify")
		return report.Compacted == 3 && report.Expired == 1
	})
}

func compactionDuringVerify(s *site, _ *servers.Kafka) {
	topic := s.kafka.Topic(1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	s.enqueue(topic + " k old")
	s.startRelay()
	s.settle()
	supersede := sync.OnceFunc(func() {
		rig.Eventually(s.t, "Kafka to compact the event away", func() bool {
			s.produce(&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("new")})
			return !slices.Contains(rig.Values(s.records(topic)), "old")
		})
	})
	report, err := verify.Run(s.t.Context(), s.Pool, verify.Config{KafkaOptions: []kgo.Opt{kgo.SeedBrokers(s.kafka.Seeds...)}, Wait: rig.Patience,
		Progress: func(phase string, _, _ int64) {
			if phase == "reading Kafka" { // it has chosen its end offsets
				supersede()
			}
		}})
	require.NoError(s.t, err)
	require.Equal(s.t, []int64{1, 0}, []int64{report.Compacted, report.Lost})
}

// hangingTransaction writes a transactional batch of which the coordinator knows nothing.
func hangingTransaction(s *site, _ *servers.Kafka) {
	ctx, topic, id := s.t.Context(), s.kafka.Topic(1), rig.Name("producer")
	client := s.kafka.Client(kgo.TransactionalID(id), kgo.MaxVersions(kversion.V3_5_0()))
	producerID, epoch, err := client.ProducerID(ctx)
	require.NoError(s.t, err)
	record := kmsg.Record{Value: []byte("v")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{Magic: 2, Attributes: 0x10, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: producerID, ProducerEpoch: epoch, NumRecords: 1, Records: record.AppendTo(nil)}
	const lengthEnd, crcEnd = 12, 21
	batch.Length = int32(len(batch.AppendTo(nil)) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))

	topics, err := s.kafka.Admin.ListTopics(ctx, topic)
	require.NoError(s.t, err)
	request := kmsg.ProduceRequest{TransactionID: &id, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}}}}}
	response, err := request.RequestWith(ctx, client.Broker(int(topics[topic].Partitions[0].Leader)))
	require.NoError(s.t, err)
	require.Zero(s.t, response.Topics[0].Partitions[0].ErrorCode)

	found := s.examine(1, "--topic", topic, "--wait", "3s")
	found.require("open-transactions", "fault", "a hanging transaction of "+id)
	found.require("open-transactions", "fault", "abort --topic "+topic+" --partition 0 --start-offset 0")
}

func missingACLs(s *site, cluster *servers.Kafka) {
	allow := func(acl *kadm.ACLBuilder, pattern kadm.ACLPattern, operations ...kadm.ACLOperation) {
		created, err := s.kafka.Admin.CreateACLs(s.t.Context(), acl.ResourcePatternType(pattern).Allow("User:relay").AllowHosts("*").Operations(operations...))
		require.NoError(s.t, err)
		require.NoError(s.t, created[0].Err)
	}
	topic := s.kafka.Topic(1)
	s.enqueue(topic + " k v")
	s.startRelay()
	s.settle()
	login := []string{"RELAY_BROKERS=" + cluster.ListenerSeeds("USERS")[0], "RELAY_SASL_MECHANISM=PLAIN", "RELAY_SASL_USERNAME=relay", "RELAY_SASL_PASSWORD=secret"}
	s = s.with(login...)
	allow(kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpDescribe)
	found := s.examine(1)
	found.require("acls", "fault", "may not write to: "+topic)
	found.require("acls", "fault", "transactional ids")
	found.require("acls", "fault", "read and write the checkpoint topic")
	require.Contains(s.t, s.run(1, "verify"), "DescribeConfigs")

	// The relay's least ACLs are enough for doctor and replay.
	allow(kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpWrite)
	allow(kadm.NewACLs().Topics(s.checkpointTopic()), kadm.ACLPatternLiteral, kadm.OpRead, kadm.OpWrite)
	allow(kadm.NewACLs().TransactionalIDs(s.checkpointTopic()+"."), kadm.ACLPatternPrefixed, kadm.OpWrite)
	s.eventually("acls", "ok", "")
	found = s.examine(0)
	found.require("transaction-log", "skipped", "")
	found.require("checkpoint-topic", "skipped", "cleanup.policy")
	s.run(0, "replay", "--all")

	unborn := siteOn(s.t, s.kafka).with(login...)
	allow(kadm.NewACLs().Topics(unborn.checkpointTopic()), kadm.ACLPatternLiteral, kadm.OpWrite)
	unborn.eventually("checkpoint-topic", "fault", "the relay cannot create it")

	allow(kadm.NewACLs().Topics(topic), kadm.ACLPatternLiteral, kadm.OpRead, kadm.OpDescribeConfigs)
	rig.Eventually(s.t, "verify to be allowed", func() bool { return rig.Run(s.t, s.env, "verify").ExitCode == 0 })
}

func brokerDown(s *site, cluster *servers.Kafka) {
	s.kafka.CreateTopic(s.checkpointTopic(), 1, "cleanup.policy=compact")
	cluster.Brokers[2].Stop()
	s = s.with("RELAY_BROKERS=" + cluster.Seeds()[0])
	s.eventually("transaction-log", "warning", "out of sync")
	s.eventually("checkpoint-topic", "warning", "out of sync")

	s.kafka.ConfigureTopic("__transaction_state", "min.insync.replicas", "3")
	s.eventually("transaction-log", "fault", "too few replicas", "--wait", "1s")
	s.eventually("transactions", "fault", "no coordinator", "--wait", "1s")
}
