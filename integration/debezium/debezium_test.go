package debezium_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestRouterPublishesBacklogAndLiveEventsExactlyOnce(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, servers.PostgresOptions{Settings: map[string]string{"wal_level": "logical"}})
	db, kafka := rig.DatabaseOn(t, pg.URL("postgres")), rig.SharedKafka(t)
	aggregate := kafka.TopicName()
	topic := "outbox.event." + aggregate
	kafka.CreateTopic(topic, 1)
	db.Exec(debezium.CreateTable)
	insert := func(n int) {
		db.Exec("INSERT INTO outbox VALUES (gen_random_uuid(), $1, 'key', 'Made', to_jsonb($2::int))", aggregate, n)
	}
	connector := debezium.Connector{Name: "router", DatabaseURL: db.URL}
	require.NoError(t, connector.Prepare(t.Context()))
	insert(0)

	worker, err := debezium.StartWorker(t.Context(), debezium.WorkerOptions{Brokers: kafka.Seeds, ExactlyOnce: true})
	require.NoError(t, err)
	t.Cleanup(worker.Close)
	require.NoError(t, worker.Start(t.Context(), connector))
	insert(1)

	for n, record := range kafka.Collect(topic).Wait(2) {
		require.Equal(t, "key", string(record.Key))
		require.Equal(t, fmt.Sprint(n), string(record.Value))
		require.Equal(t, "id", record.Headers[0].Key)
		require.True(t, record.Attrs.IsTransactional())
	}
	require.NoError(t, worker.Stop(t.Context(), connector))
}
