package integration

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestRecordsHoldTheBytesThatWereWritten(t *testing.T) {
	const oddJSON = "{ \"b\":1.10,\n\t\"a\" : \"\\u00e9é\", \"b\":1e2 } "
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	cases := []struct {
		arguments  string
		args       []any
		key, value []byte
	}{
		{"'k', $2::text", []any{oddJSON}, []byte("k"), []byte(oddJSON)},
		{"'k', $2::text::json", []any{oddJSON}, []byte("k"), []byte(oddJSON)},
		{"'k', $2::text::jsonb", []any{`{"b":1.10,  "a":1}`}, []byte("k"), []byte(`{"a": 1, "b": 1.10}`)},
		{"$2::bytea, $2::bytea", []any{everyByte}, everyByte, everyByte},
		{"42, ''::text", nil, []byte("42"), []byte{}},
		{"'', 'v'::text", nil, []byte{}, []byte("v")},
		{"NULL, 'v'::text", nil, nil, []byte("v")},
		{"'k', NULL::text, tombstone => true", nil, []byte("k"), nil},
	}
	inBothScenes(t, func(t *testing.T, s *scene) {
		topic := s.kafka.Topic(1)
		for _, c := range cases {
			s.DB.Exec("SELECT outbox.enqueue($1, "+c.arguments+")", append([]any{topic}, c.args...)...)
		}
		s.relay()
		records := s.kafka.Collect(topic).Wait(len(cases))
		identities := map[string]bool{}
		for i, c := range cases {
			require.Equal(t, c.key, records[i].Key, c.arguments)
			require.Equal(t, c.value, records[i].Value, c.arguments)
			identities[rig.Header(records[i], "idempotency-key")] = true
		}
		require.Len(t, identities, len(cases))
	})
}

func TestNullAndRepeatedHeadersAreKept(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		topic := s.kafka.Topic(1)
		s.DB.Exec(`SELECT outbox.enqueue($1, 'k', 'v'::text, idempotency_key => 'pay-42', headers =>
			'[{"key":"a","value":"1"},{"key":"n","value":null},{"key":"a","base64":"AP8="},{"key":"e","value":""}]')`, topic)
		s.relay()
		record := s.kafka.Collect(topic).Wait(1)[0]

		var own []kgo.RecordHeader
		for _, header := range record.Headers {
			if len(header.Key) == 1 {
				own = append(own, header)
			}
		}
		require.Equal(t, []kgo.RecordHeader{
			{Key: "a", Value: []byte("1")}, {Key: "n"}, {Key: "a", Value: []byte{0, 255}}, {Key: "e", Value: []byte{}},
		}, own)
		require.Equal(t, "pay-42", rig.Header(record, "idempotency-key"))
		require.Equal(t, rig.Value[string](s.DB, "SELECT source::text FROM outbox.state"), rig.Header(record, "outbox-source"))
	})
}

// Kafka's retention goes by the record's timestamp, so an old one would be deleted on arrival.
func TestBacklogOlderThanTheTopicsRetention(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		topic := s.kafka.Topic(1, "retention.ms=3600000")
		s.DB.Exec("SELECT outbox.enqueue($1, 'k', 'old'::text)", topic)
		s.DB.Exec("UPDATE outbox.events SET created_at = '2020-02-03 04:05:06.789012+00'")
		start := time.Now().Truncate(time.Millisecond)
		s.relay()
		record := s.kafka.Collect(topic).Wait(1)[0]
		require.WithinRange(t, record.Timestamp, start, time.Now())
		require.Equal(t, "2020-02-03T04:05:06.789012Z", rig.Header(record, "outbox-created-at"))
	})
}

func TestOtherClientsReadTheSameBytes(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		topic, broker := s.kafka.Topic(1), s.kafka.Seeds[0]
		var want strings.Builder
		values := []string{`{ "amount":1.10 }`, "żółć 🧾", "\x00\xff\r\n", strings.Repeat("compressible ", 5000)}
		for i, value := range values {
			s.DB.Exec("SELECT outbox.enqueue($1, $2::int, $3::bytea)", topic, i, []byte(value))
			fmt.Fprintf(&want, "%d\t%s\n", i, value)
		}
		s.relay()
		s.kafka.Collect(topic).Wait(len(values))
		count := strconv.Itoa(len(values))

		kcat, err := exec.CommandContext(t.Context(), "kcat", "-C", "-b", broker, "-t", topic, "-c", count, "-e",
			"-X", "isolation.level=read_committed", "-f", `%k\t%s\n`).Output()
		require.NoError(t, err)
		require.Equal(t, want.String(), string(kcat))

		java, err := servers.KafkaTool(t.Context(), "org.apache.kafka.tools.consumer.ConsoleConsumer",
			"--bootstrap-server", broker, "--topic", topic, "--partition", "0", "--offset", "earliest", "--max-messages", count,
			"--timeout-ms", "60000", "--isolation-level", "read_committed", "--formatter-property", "print.key=true")
		require.NoError(t, err)
		require.Equal(t, want.String(), java)
	})
}

func TestKeysGoToTheJavaClientsPartitions(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		keys := []string{""}
		for i := range 300 {
			keys = append(keys, strings.Repeat("é", i%5)+strconv.Itoa(i*i))
		}
		ours, theirs := s.kafka.Topic(7), s.kafka.Topic(7)
		s.DB.Exec("SELECT outbox.enqueue($1, key, 'v'::text) FROM unnest($2::text[]) AS key", ours, keys)
		s.relay()

		jars, err := servers.KafkaJars(t.Context(), servers.DefaultKafka)
		require.NoError(t, err)
		producer := servers.Java(t.Context(), jars, "-Dfile.encoding=UTF-8", "org.apache.kafka.tools.ConsoleProducer",
			"--bootstrap-server", s.kafka.Seeds[0], "--topic", theirs, "--reader-property", "parse.key=true")
		producer.Stdin = strings.NewReader(strings.Join(keys, "\tv\n") + "\tv\n")
		out, err := producer.CombinedOutput()
		require.NoError(t, err, string(out))

		partitions := func(topic string) map[string]int32 {
			byKey := map[string]int32{}
			for _, record := range s.kafka.Collect(topic).Wait(len(keys)) {
				byKey[string(record.Key)] = record.Partition
			}
			return byKey
		}
		require.Equal(t, partitions(theirs), partitions(ours))
	})
}
