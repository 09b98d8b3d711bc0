package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// requireQuietOutage has link refuse the relay many times over, then heal.
func (s *scene) requireQuietOutage(relay *rig.Relay, link *proxy.Proxy) {
	t := s.t
	s.verifyFlowing()
	before := len(relay.Log())
	link.Refuse()
	s.Run(2, 20)
	relay.WaitLog(cannotPublish)
	attempts := link.Accepted()
	rig.Eventually(t, "further attempts", func() bool { return link.Accepted() >= attempts+8 })
	logged := relay.Log()[before:]
	require.LessOrEqual(t, strings.Count(logged, "\n"), 3, logged)

	link.Heal()
	s.verifyFlowing()
	relay.WaitLog("recovered")
	require.NotContains(t, relay.Log(), "parked")
}

func TestKafkaOutageIsRiddenOutQuietly(t *testing.T) {
	inBothScenes(t, func(_ *testing.T, s *scene) {
		relay, p := s.proxiedRelay()
		s.requireQuietOutage(relay, p.Proxy)
	})
}

func TestPostgresOutageIsRiddenOutQuietly(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		link := rig.StartProxy(t, s.DB.Addr())
		s.requireQuietOutage(rig.StartRelay(t, rig.Env(s.DB.Via(link.Addr()), s.kafka.Seeds)), link)
	})
}

func TestBothServersCrashUnderLoad(t *testing.T) {
	t.Parallel()
	pg, cluster := rig.StartPostgres(t, servers.PostgresOptions{}), rig.StartKafka(t, servers.KafkaOptions{})
	s := newScene(t, rig.DatabaseOn(t, pg.URL("postgres")).Migrate(), rig.KafkaAt(t, cluster.Seeds()))
	relay := s.relay()
	s.verifyFlowing()

	stop := s.Start(4)
	s.Run(2, 50)
	cluster.Brokers[0].Kill()
	s.Run(2, 50)
	pg.Kill()
	relay.WaitLog(cannotPublish)
	require.NoError(t, pg.Start(t.Context()))
	require.NoError(t, cluster.Brokers[0].Start(t.Context()))
	stop()
	s.DB.Pool.Reset()
	s.verifyFlowing()
	require.True(t, relay.Running())
}

func TestSIGTERMEndsARelayWhoseBrokerIsSilent(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			inBothScenes(t, func(t *testing.T, s *scene) {
				relay, p := s.proxiedRelay()
				s.verifyFlowing()
				caught, _ := trap(t, p, key, proxy.DropRequest)
				s.Commit("unanswered", 4)
				caught()
				p.BlackHole()

				start := time.Now()
				require.Zero(t, relay.Stop())
				t.Logf("the relay ended %s after SIGTERM", time.Since(start).Round(time.Millisecond))
				require.Less(t, time.Since(start), 30*time.Second, "Kubernetes would have killed it")
				s.relay()
				s.verifyFlowing()
			})
		})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	k, db := rig.SharedKafka(t), rig.NewOutbox(t)
	unused, err := servers.FreeAddr()
	require.NoError(t, err)
	const password = "s3cr3t-pw"
	for name, c := range map[string]struct {
		url   string
		seeds []string
		want  []string
	}{
		"malformed URL":      {"postgres://app:" + password + "@" + db.Addr() + "x/db", k.Seeds, []string{"database-url", "invalid port"}},
		"wrong port":         {"postgres://app:" + password + "@" + unused + "/db", k.Seeds, []string{unused, "refused"}},
		"unknown database":   {strings.Replace(db.URL, db.Name, "no_such_database", 1), k.Seeds, []string{"no_such_database", "does not exist"}},
		"unknown role":       {db.As("no_such_role"), k.Seeds, []string{"no_such_role"}},
		"missing migration":  {rig.NewDatabase(t).URL, k.Seeds, []string{"relay migrate"}},
		"missing permission": {db.As(db.NewRole()), k.Seeds, []string{"permission denied", "outbox.grant_access"}},
		"wrong broker":       {db.URL, []string{unused}, []string{unused, "refused"}},
	} {
		t.Run(name, func(t *testing.T) {
			relay := rig.StartRelay(t, rig.Env(c.url, c.seeds))
			for _, text := range c.want {
				relay.WaitLog(text)
			}
			require.NotContains(t, relay.Log(), password)
		})
	}
}
