package history

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestPgUpgrade(t *testing.T) {
	t.Parallel()
	old := rig.StartPostgres(t, servers.PostgresOptions{Major: 14, InitdbArgs: []string{"--data-checksums"}})
	s := sceneOn(t, old)
	s.leaveWork()
	old.Stop()

	upgraded, err := servers.InitPostgres(t.Context(), servers.PostgresOptions{Major: 18})
	require.NoError(t, err)
	t.Cleanup(upgraded.Close)
	tool(t, upgraded, "pg_upgrade", "--link", "--no-sync", "--old-bindir", old.BinDir(), "--old-datadir", old.DataDir(),
		"--new-datadir", upgraded.DataDir(), "--old-port", old.Port(), "--new-port", upgraded.Port())
	require.NoError(t, upgraded.Start(t.Context()))
	s.moveTo(upgraded)
	require.Equal(t, 18, s.DB.Int("SELECT current_setting('server_version_num')::int / 10000"))

	s.Run(2, 20)
	s.relay()
	s.requireExactlyOnce()
}

// upgrade is a move by logical replication, to a cluster whose xids are lower.
type upgrade struct {
	*scene
	from, to *rig.Database
}

func newUpgrade(t *testing.T) upgrade {
	s := sceneOn(t, oldCluster(t))
	// The new database writes to the first slot, so no primary key will refuse an id that is used again.
	s.DB.Exec("SELECT setval('outbox.ring_position', outbox.server_stamp() + 1)")
	return upgrade{s, s.DB, s.dump("--schema-only").restore(youngCluster(t))}
}

func (u upgrade) subscribe() {
	u.from.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	u.to.Exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION everything", u.to.Name, u.from.URL))
	rig.Eventually(u.t, "the first copy", func() bool {
		return u.to.Int("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')") == 0
	})
}

func (u upgrade) awaitSubscriber() {
	marker := rig.Name("marker")
	u.from.Exec("INSERT INTO workload.accounts VALUES ($1, 0)", marker)
	rig.Eventually(u.t, "the subscriber to catch up", func() bool {
		return u.to.Int("SELECT count(*) FROM workload.accounts WHERE key = $1", marker) == 1
	})
}

func (u upgrade) cutOver() {
	u.awaitSubscriber()
	u.to.Exec("DROP SUBSCRIPTION " + u.to.Name)
	u.DB = u.to
}

// rehearse tries the new database out, and leaves no row in it.
func (u upgrade) rehearse() {
	u.to.Exec("BEGIN; SELECT outbox.enqueue('rehearsal', 'k'::text, 'v'::text); ROLLBACK")
}

func TestLogicalReplicationLeavesTheSequencesBehind(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t)
	u.Run(2, 20)
	u.subscribe()
	u.leaveWork()
	u.cutOver()
	u.requireXidsFromTheFuture(true)

	u.Run(2, 20)
	u.relay()
	u.requireExactlyOnce()
}

func TestLogicalReplicationBeforeAnyRelayHasRun(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t)
	u.subscribe()
	u.writeBacklog()
	u.cutOver()
	require.Equal(t, 1, u.DB.Int("SELECT last_value FROM outbox.event_id"))

	u.Run(2, 20)
	u.relay()
	u.requireExactlyOnce()
}

func TestSequenceSetBackAfterTheMove(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t)
	u.subscribe()
	u.leaveWork()
	u.cutOver()

	// A script copies a value that it read too early. The new ids run through the published ones and into the backlog's.
	u.rehearse()
	u.DB.Exec("SELECT setval('outbox.event_id', last_id - 10) FROM outbox.state")
	u.Commit("late", 4)
	u.Run(2, 40)
	requireStop(t, u.relay(), "outbox.event_id was set back", "`relay repair ids`")
	u.Run(2, 10)
	require.Contains(t, u.command("repair", "ids"), "Renumbered")
	u.relay()
	u.requireExactlyOnce()
}

func TestSequenceSetBackWithinOneCluster(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
	s.relay()
	s.publish()
	s.DB.Exec("SELECT setval('outbox.ring_position', outbox.server_stamp() + 1), setval('outbox.event_id', 1)")
	s.Commit("low ids", 5)
	require.Less(t, s.DB.Int("SELECT max(id) FROM outbox.events_1"), s.lastRelayedID())
	s.Run(1, 40)
	s.requireExactlyOnce()
}

// Writers move one by one, so the old relay's last checkpoint is newer than the new database's first events.
func TestWritersMoveBeforeTheOldRelayStops(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t)
	u.rehearse()
	u.subscribe()
	relay := u.relay()
	u.publish()
	u.awaitSubscriber()
	u.WriteIn(u.to.Pool, "moved", 5)
	u.publish()
	require.Zero(t, relay.Stop())
	u.cutOver()

	u.relay()
	u.requireExactlyOnce()
}

// Rows that arrive by replication carry the other cluster's xids, so a relay here could not tell which are late.
func TestRelayMovesBeforeTheWriters(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t)
	u.subscribe()
	relay := u.relay()
	u.publish()
	require.Zero(t, relay.Stop())
	u.awaitSubscriber()

	late := u.from.Begin()
	u.WriteIn(late, "late", 3)
	u.Run(2, 20)
	u.awaitSubscriber()
	remedy := "ALTER SUBSCRIPTION " + u.to.Name + " DISABLE"
	u.relay("RELAY_DATABASE_URL=" + u.to.URL).WaitLog(remedy)
	require.NoError(t, late.Commit(t.Context()))
	u.awaitSubscriber()
	u.to.Exec(remedy)
	u.DB = u.to
	u.requireExactlyOnce()
}
