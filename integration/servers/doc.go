// Package servers runs real Postgres, PgBouncer and Apache Kafka as local
// processes on loopback, for the tests, the demo and the benchmark.
//
// It needs Postgres's binaries and Java 17; Kafka's jars are pinned by checksum
// and fetched by Maven on first use. It works as root and as an
// ordinary user. Every process and directory has a guard that removes it when
// the calling program ends, however it ends.
package servers

// The environment variables that name a running pair. They differ from the
// relay's own, so that a shell set up for production never aims a test there.
const (
	// EnvDatabaseURL holds the URL of a superuser of a Postgres for tests.
	EnvDatabaseURL = "TEST_DATABASE_URL"
	// EnvBrokers holds the address of a one-broker Kafka for tests.
	EnvBrokers = "TEST_BROKERS"
)
