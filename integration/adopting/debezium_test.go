package adopting_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// A site has Debezium's worker, and a Postgres that it can read.
type site struct {
	postgres *servers.Postgres
	worker   *debezium.Worker
}

func TestBesideDebezium(t *testing.T) {
	t.Parallel()
	worker, err := debezium.StartWorker(t.Context(), debezium.WorkerOptions{Brokers: rig.SharedKafka(t).Seeds})
	require.NoError(t, err)
	t.Cleanup(worker.Close)
	s := site{rig.StartPostgres(t, servers.PostgresOptions{Settings: map[string]string{"wal_level": "logical"}}), worker}

	for name, shape := range shapes {
		t.Run("same records/"+name, func(t *testing.T) {
			t.Parallel()
			s.compare(t, shape)
		})
	}
	for name, allTables := range map[string]bool{"one table": false, "all tables": true} {
		t.Run("cutover/"+name, func(t *testing.T) {
			t.Parallel()
			s.cutOverAndBack(t, allTables)
		})
	}
}

// A shape is a table, its rows, and the same options in Debezium's words and in ours.
// In rows, ROUTE stands for the value that picks the topic.
type shape struct {
	table, rows string
	count       int
	router      map[string]string
	connector   map[string]string
	flags       string
}

const conventionalRows = `
	INSERT INTO outbox SELECT gen_random_uuid(), 'ROUTE', 'order-' || n, 'Paid', jsonb_build_object('n', n) FROM generate_series(1, 50) AS n;
	INSERT INTO outbox VALUES
		(gen_random_uuid(), 'ROUTE', 'é "😀" \', 'Odd', '{"z":  1.10, "a": [null, "é\n\\", 1e3]}'),
		(gen_random_uuid(), 'ROUTE', '', 'Empty key', '""'),
		(gen_random_uuid(), 'ROUTE', '\x00', 'Like bytes', 'null'),
		(gen_random_uuid(), 'ROUTE', 'none', 'No payload', NULL),
		(gen_random_uuid(), 'ROUTE', 'large', 'Toasted', (SELECT jsonb_agg(md5(n::text)) FROM generate_series(1, 5000) AS n));
	UPDATE outbox SET type = 'Changed';
	DELETE FROM outbox`

var jsonConverters = map[string]string{
	"key.converter": "org.apache.kafka.connect.json.JsonConverter", "key.converter.schemas.enable": "false",
	"value.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter.schemas.enable": "false",
}

var shapes = map[string]shape{
	"conventional":  {table: debezium.CreateTable, rows: conventionalRows, count: 55},
	"JsonConverter": {table: debezium.CreateTable, rows: conventionalRows, count: 55, connector: jsonConverters, flags: "--json-key --json-payload"},
	"JsonConverter and tombstones": {
		table: "CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, aggregateid int, payload text)",
		rows: `INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES
			('ROUTE', NULL, E'\x1f\x7f\b\f\t/\\u00ab\U0010FFFF\U00010000\uFFFD'), ('ROUTE', 1, NULL), ('ROUTE', 2, ' ')`,
		count:     3,
		router:    map[string]string{"route.tombstone.on.empty.payload": "true"},
		connector: jsonConverters,
		flags:     "--json-key --json-payload --tombstone-on-empty",
	},
	"options": {
		table: `CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN account AS bigint;
			CREATE TABLE outbox (seq bigserial PRIMARY KEY, kind text, owner account, body text, part int,
				type char(6), mood mood, urgent bool, at timestamp, at_ms timestamp(3), zoned timestamptz, extra jsonb)`,
		rows: `INSERT INTO outbox (kind, owner, body, part, type, mood, urgent, at, at_ms, zoned, extra) VALUES
			('ROUTE', 1, ' text ', 3, 'Paid', 'calm', true, '2030-01-02 03:04:05.678901', '2030-01-02 03:04:05.678', '2030-01-02 03:04:05.6+01', '{"a":"b"}'),
			('ROUTE', -2, '', NULL, 'é"\', NULL, false, '1960-01-02 03:04:05.5', NULL, '2030-01-02Z', '[]'),
			('ROUTE', 3, E' \t\n', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
			('ROUTE', 4, NULL, NULL, '', NULL, NULL, NULL, NULL, NULL, NULL),
			('ROUTE', NULL, '\x00', 5, NULL, NULL, NULL, NULL, NULL, NULL, NULL)`,
		count: 5,
		router: map[string]string{
			"table.field.event.id": "seq", "table.field.event.key": "owner", "table.field.event.payload": "body", "route.by.field": "kind",
			"route.tombstone.on.empty.payload": "true",
			"table.fields.additional.placement": "type:header:eventType,mood:header,urgent:header,at:header,at_ms:header,zoned:header," +
				"extra:header,part:partition",
		},
		flags: "--id-column seq --key-column owner --payload-column body --route-column kind --tombstone-on-empty --partition-column part " +
			"--header-columns type:eventType,mood,urgent,at,at_ms,zoned --header-columns extra",
	},
	"bytes": {
		table: "CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text, aggregateid uuid, payload bytea)",
		rows: `INSERT INTO outbox SELECT gen_random_uuid(), 'ROUTE', gen_random_uuid(), payload
			FROM unnest(ARRAY['\x00ff5c'::bytea, '', ' ', NULL]) AS payload`,
		count:     4,
		router:    map[string]string{"route.tombstone.on.empty.payload": "true"},
		connector: map[string]string{"value.converter": "io.debezium.converters.BinaryDataConverter"},
		flags:     "--tombstone-on-empty",
	},
}

// compare has both publish the same rows to the same topic, and tells their records apart by the relay's own header.
func (s site) compare(t *testing.T, shape shape) {
	db, kafka := rig.DatabaseOn(t, s.postgres.URL("postgres")).Migrate(), rig.SharedKafka(t)
	db.Exec(shape.table)
	route := kafka.TopicName()
	topic := "outbox.event." + route
	flags := append([]string{"adopt", "public.outbox", "--no-publication"}, strings.Fields(shape.flags)...)
	connector := debezium.Connector{Name: db.Name, DatabaseURL: db.URL, Settings: map[string]string{}}
	if shape.router != nil {
		const pattern = "shop.${routedByValue}.v1"
		topic, flags = "shop."+route+".v1", append(flags, "--topic", pattern)
		connector.Settings["transforms.outbox.route.topic.replacement"] = pattern
	}
	for name, value := range shape.router {
		connector.Settings["transforms.outbox."+name] = value
	}
	maps.Copy(connector.Settings, shape.connector)
	kafka.CreateTopic(topic, 7)
	succeed(t, db, flags...)
	require.NoError(t, s.worker.Start(t.Context(), connector))
	rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))
	db.Exec(strings.ReplaceAll(shape.rows, "ROUTE", route))

	collector := kafka.Collect(topic)
	rig.Eventually(t, "the records of both", func() bool {
		require.NoError(t, s.worker.Failure(t.Context(), connector))
		return len(collector.Records()) >= 2*shape.count
	})
	require.NoError(t, s.worker.Stop(t.Context(), connector))
	described := map[bool]map[int32][]string{true: {}, false: {}}
	for _, record := range collector.Drain() {
		described[isOurs(record)][record.Partition] = append(described[isOurs(record)][record.Partition], describe(record))
	}
	require.Len(t, collector.Records(), 2*shape.count)
	require.Equal(t, described[false], described[true])
}

func isOurs(record *kgo.Record) bool { return rig.Header(record, "outbox-created-at") != "" }

func describe(record *kgo.Record) string {
	quote := func(b []byte) string { return fmt.Sprintf("%q(null %t)", b, b == nil) }
	text := quote(record.Key) + " " + quote(record.Value)
	for _, header := range record.Headers {
		if !slices.Contains([]string{"idempotency-key", "outbox-created-at"}, header.Key) {
			text += " " + header.Key + "=" + quote(header.Value)
		}
	}
	return text
}
