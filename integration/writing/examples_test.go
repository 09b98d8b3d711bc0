package writing_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/outbox"
)

func newShop(t testing.TB) *rig.Database {
	db := rig.NewOutbox(t)
	db.Exec(readFile(t, "examples/schema.sql"))
	return db
}

// paidEvent requires that order 42 was paid, by the transaction that enqueued the only event. It returns that event's value.
func paidEvent(t testing.TB, db *rig.Database) []byte {
	t.Helper()
	msgs := pending(t, db)
	require.Len(t, msgs, 1)
	require.Equal(t, "orders 42", msgs[0].Topic+" "+string(msgs[0].Key))
	require.True(t, rig.Value[bool](db, "SELECT status = 'paid' AND orders.xmin = e.xid::xid FROM orders, outbox.pending AS e"))
	return msgs[0].Value
}

const paidJSON = `{"id": 42, "status": "paid"}`

func runGo(t testing.TB, db *rig.Database, example string, env ...string) {
	succeed(t, exec.Command("go", "run", root+"examples/"+example), append(env, "DATABASE_URL="+db.URL)...)
}

func TestWritingExamples(t *testing.T) {
	t.Parallel()
	for name, pay := range map[string]func(*testing.T, *rig.Database){
		"pgx":  func(t *testing.T, db *rig.Database) { runGo(t, db, "pgx") },
		"gorm": func(t *testing.T, db *rig.Database) { runGo(t, db, "gorm") },
		"sqlx": func(t *testing.T, db *rig.Database) { runGo(t, db, "sqlx") },
		"java": func(t *testing.T, db *rig.Database) { runJava(t, db, root+"examples/java/Write.java") },
		"node": func(t *testing.T, db *rig.Database) {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(root+"examples/node")))
			succeed(t, exec.Command("npm", "ci", "--prefix", dir, "--ignore-scripts", "--no-audit", "--prefer-offline"))
			succeed(t, exec.Command("node", filepath.Join(dir, "write.mjs")), "DATABASE_URL="+db.URL)
		},
		"trigger": func(t *testing.T, db *rig.Database) {
			db.Exec(readFile(t, "examples/trigger/trigger.sql"))
			db.Exec("UPDATE orders SET status = 'new'")
			db.Exec("UPDATE orders SET status = 'paid'")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newShop(t)
			pay(t, db)
			require.JSONEq(t, paidJSON, string(paidEvent(t, db)))
		})
	}
}

func TestSchemaRegistryExample(t *testing.T) {
	t.Parallel()
	db, registry := newShop(t), srfake.New()
	defer registry.Close()
	runGo(t, db, "registry", "SCHEMA_REGISTRY_URL="+registry.URL())

	id, payload, err := new(sr.ConfluentHeader).DecodeID(paidEvent(t, db))
	require.NoError(t, err)
	require.JSONEq(t, paidJSON, string(payload))
	client, err := sr.NewClient(sr.URLs(registry.URL()))
	require.NoError(t, err)
	schema, err := client.SchemaByID(t.Context(), id)
	require.NoError(t, err)
	require.Contains(t, schema.Schema, `"status"`)
}

func TestPythonExamples(t *testing.T) {
	t.Parallel()
	packages := t.TempDir()
	succeed(t, exec.Command("python3", "-m", "pip", "install", "--no-compile", "--target", packages, "-r", root+"examples/python/requirements.txt"))
	python := func(script string, env ...string) *exec.Cmd {
		cmd := exec.Command("python3", root+"examples/python/"+script)
		cmd.Env = append(append(os.Environ(), env...), "PYTHONPATH="+packages)
		return cmd
	}

	shop := newShop(t)
	succeed(t, python("write.py", "DATABASE_URL="+shop.URL))
	require.JSONEq(t, paidJSON, string(paidEvent(t, shop)))

	warehouse, kafka := rig.NewDatabase(t), rig.SharedKafka(t)
	require.Zero(t, rig.Run(t, rig.Env(warehouse.URL, nil), "migrate", "--inbox").ExitCode)
	topic, group := kafka.Topic(1), rig.Name("group")
	event := func(order, key string, more ...kgo.RecordHeader) *kgo.Record {
		return &kgo.Record{Topic: topic, Value: []byte(`{"id": ` + order + `}`), Headers: append(more, kgo.RecordHeader{Key: "idempotency-key", Value: []byte(key)})}
	}
	aborted := kafka.Client(kgo.TransactionalID(group))
	require.NoError(t, aborted.BeginTransaction())
	require.NoError(t, aborted.ProduceSync(t.Context(), event("0", "aborted")).FirstErr())
	require.NoError(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
	otherShard := kgo.RecordHeader{Key: "outbox-source", Value: []byte("shard")}
	require.NoError(t, kafka.Client().ProduceSync(t.Context(), event("1", "a"), event("1", "a"), event("2", "a", otherShard), event("3", "b")).FirstErr())

	var log strings.Builder
	cmd := python("consume.py", "DATABASE_URL="+warehouse.URL, "BROKERS="+strings.Join(kafka.Seeds, ","), "GROUP="+group, "TOPIC="+topic)
	cmd.Stderr = &log
	consumer, err := servers.Spawn(cmd)
	require.NoError(t, err)
	defer consumer.Kill()
	rig.Eventually(t, "the last shipment", func() bool {
		if !consumer.Running() {
			t.Fatal(log.String())
		}
		return rig.Value[bool](warehouse, "SELECT to_regclass('shipments') IS NOT NULL") && warehouse.Int("SELECT count(*) FROM shipments WHERE order_id = 3") > 0
	})
	require.Equal(t, []int{1, 2, 3}, rig.Value[[]int](warehouse, "SELECT array_agg(order_id ORDER BY order_id) FROM shipments"))
}

func TestOfficialSDKReadsCloudEvents(t *testing.T) {
	t.Parallel()
	db, kafka := rig.NewOutbox(t), rig.SharedKafka(t)
	ctx, topic, tx := t.Context(), kafka.Topic(1), db.Begin()
	data, paidAt := []byte(paidJSON), time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("", 3600))

	event := outbox.CloudEvent{Source: "/shop", Type: "order.paid", Subject: "42", Time: paidAt, Data: data}
	msg, err := event.Message(topic, []byte("42"))

	require.NoError(t, err)
	bare, err := outbox.CloudEvent{ID: "1", Source: "urn:shop", Type: "opened", DataSchema: "urn:none", Extensions: map[string]string{"tenant": "é"}}.Message(topic, nil)
	require.NoError(t, err)
	_, err = outbox.Enqueue(ctx, tx, msg, bare)
	require.NoError(t, err)
	require.NoError(t, tx.Commit(ctx))
	rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))

	for i, record := range kafka.Collect(topic).Wait(2) {
		consumed := &sarama.ConsumerMessage{Topic: topic, Key: record.Key, Value: record.Value}
		for _, h := range record.Headers {
			consumed.Headers = append(consumed.Headers, &sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		message := kafka_sarama.NewMessageFromConsumerMessage(consumed)
		require.Equal(t, binding.EncodingBinary, message.ReadEncoding())
		read, err := binding.ToEvent(ctx, message)
		require.NoError(t, err)
		require.NoError(t, read.Validate())
		if i == 0 {
			require.Equal(t, []string{"/shop", "order.paid", "42", "application/json", paidJSON},
				[]string{read.Source(), read.Type(), read.Subject(), read.DataContentType(), string(read.Data())})
			require.True(t, paidAt.Equal(read.Time()))
		} else {
			require.Equal(t, []any{"1", "urn:none", "é"}, []any{read.ID(), read.DataSchema(), read.Extensions()["tenant"]})
			require.Empty(t, read.Data())
		}
	}
}
