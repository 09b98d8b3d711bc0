package integration

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

// expireLease spares a test the wait for a dead relay's lease.
func (s *scene) expireLease() {
	s.DB.Exec("UPDATE outbox.relay_state SET expires_at = '-infinity'")
}

func TestKillsAtRandomMoments(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		random := rand.New(rand.NewPCG(1, 2))
		stop := s.Start(4)
		for range 12 {
			relay := s.relay()
			if random.IntN(4) > 0 { // the others die while they start or recover
				relay.WaitLog(leading)
			}
			time.Sleep(time.Duration(random.IntN(250)) * time.Millisecond)
			relay.Kill()
			require.Equal(t, -1, relay.ExitCode(), "the kill must be what ended it")
			s.expireLease()
		}
		stop()
		s.relay()
		s.verifyFlowing()
	})
}

func TestKillAtEachStepOfATransaction(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
			for _, verdict := range []proxy.Verdict{proxy.DropRequest, proxy.DropReply} {
				relay, p := s.proxiedRelay()
				s.verifyFlowing()
				caught, release := trap(t, p, key, verdict)
				s.Commit("caught", 4)
				caught()
				relay.Kill()
				release()
				s.expireLease()
			}
		}
		s.relay()
		s.verifyFlowing()
	})
}

func TestStandbyTakesOver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testing.T, *rig.Relay){
		"kill":    func(_ *testing.T, r *rig.Relay) { r.Kill() },
		"freeze":  func(_ *testing.T, r *rig.Relay) { r.Freeze() },
		"SIGTERM": func(t *testing.T, r *rig.Relay) { require.Zero(t, r.Stop()) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothScenes(t, func(t *testing.T, s *scene) {
				leader := s.relay()
				leader.WaitLog(leading)
				standby := s.relay()
				standby.WaitLog(standingBy)
				s.verifyFlowing()
				require.NotContains(t, standby.Log(), leading)

				stop := s.Start(2)
				start := time.Now()
				fault(t, leader)
				standby.WaitLog(leading)
				t.Logf("the standby led %s after the %s", time.Since(start).Round(time.Millisecond), name)
				stop()
				s.verifyFlowing()
			})
		})
	}
}

func TestFrozenLeaderWakesInMidTransaction(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			inBothScenes(t, func(t *testing.T, s *scene) {
				leader, p := s.proxiedRelay()
				s.verifyFlowing()
				caught, release := trap(t, p, key, proxy.Pass)
				s.Commit("in doubt", 4)
				caught()
				leader.Freeze()

				successor := s.relay()
				s.verifyFlowing()
				stop := s.Start(2)
				release()
				leader.Thaw()
				leader.WaitLog(standingBy)
				stop()
				s.verifyFlowing()

				// It is a good standby now.
				require.Zero(t, successor.Stop())
				s.verifyFlowing()
			})
		})
	}
}

func TestLeaderLosesItsDatabaseSession(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		link := rig.StartProxy(t, s.DB.Addr())
		leader := rig.StartRelay(t, rig.Env(s.DB.Via(link.Addr()), s.kafka.Seeds))
		leader.WaitLog(leading)
		stop := s.Start(2)
		require.Positive(t, link.Cut())
		s.Run(2, 50)

		link.BlackHole()
		standby := s.relay()
		standby.WaitLog(leading)
		lease := s.lease()
		link.Heal()
		leader.WaitLog(standingBy)
		stop()
		s.verifyFlowing()
		require.Equal(t, lease, s.lease(), "the deposed leader must not fence its successor")
	})
}
