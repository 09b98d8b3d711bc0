package integration

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/relay"
)

// The relay's log messages that tests wait for.
const (
	leading       = "leading"
	standingBy    = "standing by"
	cannotPublish = "cannot publish"
)

var oldestKafka = sync.OnceValues(func() (*servers.Kafka, error) {
	return servers.StartKafka(context.Background(), servers.KafkaOptions{Version: servers.OldestKafka})
})

// onBothProtocols runs a test on Kafka 3.9 and on the shared broker.
func onBothProtocols(t *testing.T, test func(*testing.T, *rig.Kafka)) {
	t.Parallel()
	t.Run("v1", func(t *testing.T) {
		t.Parallel()
		cluster, err := oldestKafka()
		require.NoError(t, err)
		test(t, requireProtocol(t, rig.KafkaAt(t, cluster.Seeds()), 1))
	})
	t.Run("v2", func(t *testing.T) {
		t.Parallel()
		test(t, requireProtocol(t, rig.SharedKafka(t), 2))
	})
}

func requireProtocol(t *testing.T, k *rig.Kafka, want int) *rig.Kafka {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "test", "0"
	reply, err := request.RequestWith(t.Context(), k.Client())
	require.NoError(t, err)
	version := 1
	for _, feature := range reply.FinalizedFeatures {
		if feature.Name == "transaction.version" {
			version = max(version, int(feature.MaxVersionLevel))
		}
	}
	require.Equal(t, want, version, "the broker's transaction version")
	return k
}

// scene is an outbox with a workload for two topics, and no relay yet.
type scene struct {
	*rig.Workload
	t     *testing.T
	kafka *rig.Kafka
}

func newScene(t *testing.T, db *rig.Database, k *rig.Kafka) *scene {
	return &scene{rig.NewWorkload(t, db, k.Topic(3), k.Topic(2)), t, k}
}

func inBothScenes(t *testing.T, test func(*testing.T, *scene)) {
	onBothProtocols(t, func(t *testing.T, k *rig.Kafka) { test(t, newScene(t, rig.NewOutbox(t), k)) })
}

func (s *scene) relay() *rig.Relay { return rig.StartRelay(s.t, rig.Env(s.DB.URL, s.kafka.Seeds)) }

// embed runs a relay in the test's own process.
func embed(t *testing.T, db *rig.Database, k *rig.Kafka, options ...kgo.Opt) (_ *relay.Relay, stop func()) {
	embedded, err := relay.New(rig.Connect(t, db.URL).Pool, relay.Config{Brokers: k.Seeds, KafkaOptions: options, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- embedded.Run(ctx) }()
	return embedded, func() {
		cancel()
		require.NoError(t, <-ended)
	}
}

// proxiedRelay starts a relay that reaches Kafka through a proxy of its own.
func (s *scene) proxiedRelay() (*rig.Relay, *proxy.Kafka) {
	p := s.kafka.Proxy()
	return s.relayThrough(p), p
}

func (s *scene) relayThrough(p *proxy.Kafka) *rig.Relay {
	return rig.StartRelay(s.t, rig.Env(s.DB.URL, []string{p.Addr()}))
}

// lease changes whenever any relay starts a recovery, and so after any fencing.
func (s *scene) lease() string {
	return rig.Value[string](s.DB, "SELECT lease::text FROM outbox.state")
}

// verify requires a clean report, and returns the number of events in it.
func (s *scene) verify() int {
	s.t.Helper()
	return s.Verify(s.kafka).Events
}

// verifyFlowing commits more and verifies. Whatever the relay was going to
// repeat comes before the new events, so it is in the report.
func (s *scene) verifyFlowing() {
	s.t.Helper()
	s.Run(2, 10)
	s.verify()
}

// trap gives the next request of a kind a verdict, and holds it back until
// release. The wait function returns the request once it has been caught.
func trap(t *testing.T, p *proxy.Kafka, key kmsg.Key, verdict proxy.Verdict) (wait func() proxy.Request, release func()) {
	armed, caught, released := make(chan struct{}, 1), make(chan proxy.Request, 1), make(chan struct{})
	armed <- struct{}{}
	p.Intercept(func(request proxy.Request) proxy.Verdict {
		if request.Key != key {
			return proxy.Pass
		}
		select {
		case <-armed:
			caught <- request
			<-released
			return verdict
		default:
			return proxy.Pass
		}
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return func() proxy.Request {
		t.Helper()
		rig.Eventually(t, "a request to "+key.Name(), func() bool { return len(caught) > 0 })
		return <-caught
	}, release
}
