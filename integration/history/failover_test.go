package history

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// doomed is how many events a lost history publishes. The surviving one then
// uses their ids again, for events that a relay would skip if it trusted its checkpoint.
const doomed = 150

// startPrimary starts a cluster whose WAL is quick to copy.
func startPrimary(t *testing.T, settings map[string]string) *servers.Postgres {
	return rig.StartPostgres(t, servers.PostgresOptions{Settings: settings, InitdbArgs: []string{"--wal-segsize=1"}})
}

func startStandby(t *testing.T, primary *servers.Postgres, synchronous bool) *servers.Postgres {
	standby, err := primary.StartStandby(t.Context(), synchronous)
	require.NoError(t, err)
	t.Cleanup(standby.Close)
	return standby
}

func (s *scene) awaitStandby() {
	s.t.Helper()
	s.DB.Await("the standby to catch up", "SELECT replay_lsn >= $1::text::pg_lsn FROM pg_stat_replication",
		rig.Value[string](s.DB, "SELECT pg_current_wal_flush_lsn()::text"))
}

func (s *scene) lastRelayedID() int { return s.DB.Int("SELECT last_id FROM outbox.state") }

// reuseIDs writes events, and requires that some have ids which the lost history has published.
func (s *scene) reuseIDs(lostUpTo int) {
	s.t.Helper()
	s.Run(2, 20)
	require.Less(s.t, s.DB.Int("SELECT max(id) FROM outbox.events"), lostUpTo)
}

func TestPromotionOfASynchronousStandby(t *testing.T) {
	t.Parallel()
	primary := startPrimary(t, nil)
	s := sceneOn(t, primary)
	standby := startStandby(t, primary, true)

	t.Log("a relay that is pointed at the standby says so")
	requireStop(t, s.relay("RELAY_DATABASE_URL="+standby.URL(s.DB.Name)), "reaches a standby", "at the primary")

	address := rig.StartProxy(t, primary.Addr())
	relay := s.relay("RELAY_DATABASE_URL=" + s.DB.Via(address.Addr()))
	late := s.openLate()
	_, err := late.Exec(t.Context(), "PREPARE TRANSACTION 'late'")
	require.NoError(t, err)
	stop := s.Start(3)
	published := s.lastRelayedID()
	s.DB.Await("events to flow", "SELECT last_id > $1 FROM outbox.state", published)
	primary.Kill()
	stop()

	t.Log("a relay that was running waits for the promotion")
	address.Retarget(standby.Addr())
	relay.WaitLog("cannot publish")
	accepted := address.Accepted()
	rig.Eventually(t, "the relay to reach the standby", func() bool { return address.Accepted() > accepted })
	require.NoError(t, standby.Promote(t.Context()))
	s.moveTo(standby)
	s.publish()
	s.DB.Exec("COMMIT PREPARED 'late'")
	s.requireExactlyOnce()
}

func TestPromotionOfALaggingStandby(t *testing.T) {
	t.Parallel()
	primary := startPrimary(t, nil)
	s := sceneOn(t, primary)
	standby := startStandby(t, primary, false)
	s.leaveWork()
	repeats := s.queued()
	s.awaitStandby()
	standby.Stop()

	address := rig.StartProxy(t, primary.Addr())
	relay := s.relay("RELAY_DATABASE_URL=" + s.DB.Via(address.Addr()))
	s.Commit("doomed", doomed)
	s.DB.AwaitMirror()
	lostUpTo := s.lastRelayedID()
	primary.Kill()

	require.NoError(t, standby.Start(t.Context()))
	require.NoError(t, standby.Promote(t.Context()))
	s.moveTo(standby)
	s.reuseIDs(lostUpTo)
	address.Retarget(standby.Addr())
	s.requireRewritten(relay, doomed, repeats)
}

// No connection of the relay breaks, and the new primary knows its lease and its mark.
func TestPromotionHiddenBehindPgBouncer(t *testing.T) {
	t.Parallel()
	primary := startPrimary(t, nil)
	s := sceneOn(t, primary)
	standby := startStandby(t, primary, false)
	address := rig.StartProxy(t, primary.Addr())
	bouncer, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: address.Addr()})
	require.NoError(t, err)
	t.Cleanup(bouncer.Close)
	relay := s.relay("RELAY_DATABASE_URL=" + bouncer.URL(s.DB.Name))
	s.publish()
	s.awaitStandby()
	require.NoError(t, standby.Promote(t.Context()))

	s.Commit("doomed", doomed)
	s.DB.AwaitMirror()
	lostUpTo := s.lastRelayedID()
	s.moveTo(standby)
	s.reuseIDs(lostUpTo)
	s.Commit("beyond", 2*doomed) // so that another row has the checkpoint's id

	tool(t, primary, "psql", bouncer.URL("pgbouncer"), "--command=PAUSE")
	address.Retarget(standby.Addr())
	tool(t, primary, "psql", bouncer.URL("pgbouncer"), "--command=RESUME")
	s.requireRewritten(relay, doomed, 0)
}

func TestPointInTimeRestore(t *testing.T) {
	t.Parallel()
	primary := startPrimary(t, map[string]string{"archive_mode": "on", "archive_command": "cp %p ../%f"})
	s := sceneOn(t, primary)
	restored, err := primary.BaseBackup(t.Context())
	require.NoError(t, err)
	t.Cleanup(restored.Close)

	relay := s.relay()
	s.publish()
	// At the restore point one transaction is open, and others are published but not recorded as such.
	open := s.DB.Begin()
	s.WriteIn(open, "open", 5)
	release := s.holdMirror()
	s.Run(2, 20)
	s.awaitKafka()
	repeats := s.queued()
	s.DB.Exec("SELECT pg_create_restore_point('before the mistake')")
	release()
	require.NoError(t, open.Commit(t.Context()))
	s.Commit("doomed", doomed)
	s.DB.AwaitMirror()
	lostUpTo := s.lastRelayedID()
	require.Zero(t, relay.Stop())
	s.DB.Await("the archive", "SELECT last_archived_wal >= $1 FROM pg_stat_archiver",
		rig.Value[string](s.DB, "SELECT pg_walfile_name(pg_switch_wal())"))

	require.NoError(t, restored.Configure(map[string]string{"restore_command": "cp " + primary.Dir() + "/%f %p",
		"recovery_target_name": "before the mistake", "recovery_target_action": "promote", "archive_mode": "off"}))
	require.NoError(t, restored.AppendFile("recovery.signal", ""))
	require.NoError(t, restored.Start(t.Context()))
	s.moveTo(restored)
	s.DB.Await("the end of recovery", "NOT pg_is_in_recovery()")
	s.reuseIDs(lostUpTo)
	s.requireRewritten(s.relay(), doomed+5, repeats)
}

func TestCrashLosesAsynchronousCommits(t *testing.T) {
	t.Parallel()
	pg := startPrimary(t, map[string]string{"synchronous_commit": "off", "wal_writer_delay": "10s", "autovacuum": "off"})
	s := sceneOn(t, pg)
	relay := s.relay()
	s.publish()

	// The relay's own writes are durable, and would flush the WAL before them.
	s.holdMirror()
	s.Run(2, 20)
	repeats := s.queued()
	s.DB.Exec("CHECKPOINT")
	require.NoError(t, syscall.Kill(s.DB.Int("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"), syscall.SIGSTOP))
	s.Commit("doomed", doomed)
	lostUpTo := s.DB.Int("SELECT max(id) FROM outbox.events")
	s.awaitKafka()
	relay.Freeze()
	pg.Kill()

	require.NoError(t, pg.Start(t.Context()))
	s.moveTo(pg)
	require.Zero(t, s.DB.Int("SELECT count(*) FROM workload.accounts WHERE key = 'doomed'"), "the crash lost nothing")
	s.reuseIDs(lostUpTo)
	relay.Thaw()
	s.requireRewritten(relay, doomed, repeats)
}
