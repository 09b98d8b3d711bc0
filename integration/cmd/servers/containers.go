package main

import (
	"context"
	"net/netip"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/postgres"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// Testcontainers' own reaper removes these containers if this program dies.

func postgresContainer(ctx context.Context) (server, error) {
	database, err := postgres.Run(ctx, "postgres:18-alpine", postgres.BasicWaitStrategies(),
		testcontainers.WithEnv(map[string]string{"POSTGRES_HOST_AUTH_METHOD": "trust"}),
		testcontainers.WithCmdArgs("-c", "max_connections=500", "-c", "max_prepared_transactions=100"))
	if err != nil {
		return server{}, err
	}
	url, err := database.ConnectionString(ctx, "sslmode=disable")
	return server{url, func() { _ = testcontainers.TerminateContainer(database) }}, err
}

func kafkaContainer(ctx context.Context) (server, error) {
	// A broker must know the address that it advertises before it starts.
	addr, err := servers.FreeAddr()
	if err != nil {
		return server{}, err
	}
	host, port, _ := strings.Cut(addr, ":")
	broker, err := testcontainers.Run(ctx, "apache/kafka:"+servers.DefaultKafka,
		testcontainers.WithExposedPorts("9092/tcp"),
		testcontainers.WithHostConfigModifier(func(config *container.HostConfig) {
			config.PortBindings = network.PortMap{network.MustParsePort("9092/tcp"): {{HostIP: netip.MustParseAddr(host), HostPort: port}}}
		}),
		testcontainers.WithEnv(map[string]string{
			"KAFKA_NODE_ID":                        "0",
			"KAFKA_PROCESS_ROLES":                  "broker,controller",
			"KAFKA_CONTROLLER_QUORUM_VOTERS":       "0@localhost:9093",
			"KAFKA_CONTROLLER_LISTENER_NAMES":      "CONTROLLER",
			"KAFKA_INTER_BROKER_LISTENER_NAME":     "INTERNAL",
			"KAFKA_LISTENERS":                      "CLIENT://:9092,CONTROLLER://:9093,INTERNAL://:9094",
			"KAFKA_ADVERTISED_LISTENERS":           "CLIENT://" + addr + ",INTERNAL://localhost:9094",
			"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT",
			"KAFKA_AUTO_CREATE_TOPICS_ENABLE":      "false",

			"KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS":         "0",
			"KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR":         "1",
			"KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
			"KAFKA_TRANSACTION_STATE_LOG_MIN_ISR":            "1",
		}),
		testcontainers.WithWaitStrategy(wait.ForLog("Kafka Server started")))
	if err != nil {
		return server{}, err
	}
	return server{addr, func() { _ = testcontainers.TerminateContainer(broker) }}, nil
}
