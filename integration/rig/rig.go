// Package rig is the kit for tests on real servers: a database and topics of
// one's own, the built relay as a process, a consumer and a checked workload.
//
// Tests share the servers that TEST_DATABASE_URL and TEST_BROKERS name, as under
// `make test`. Without those, each test binary starts its own on first use.
// Whatever a function makes is removed when its test ends, and whatever goes
// wrong fails that test.
package rig

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// Patience is how long the rig waits for anything, on however loaded a machine.
const Patience = 90 * time.Second

// Eventually waits until condition holds. It runs on the test's goroutine, so it
// may fail the test itself.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Name returns a unique name that suits a database, a role, a topic or a group.
func Name(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()[:10]) }

// patient returns a context that still works during the test's cleanup.
func patient(t testing.TB) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(t.Context()), Patience)
}

// StartPostgres starts a cluster for this test alone.
func StartPostgres(t testing.TB, opts servers.PostgresOptions) *servers.Postgres {
	t.Helper()
	pg, err := servers.StartPostgres(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(pg.Close)
	return pg
}

// StartKafka starts a cluster for this test alone.
func StartKafka(t testing.TB, opts servers.KafkaOptions) *servers.Kafka {
	t.Helper()
	kafka, err := servers.StartKafka(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	return kafka
}

// StartProxy starts a proxy for target, a host and port.
func StartProxy(t testing.TB, target string) *proxy.Proxy {
	t.Helper()
	p, err := proxy.New(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}
