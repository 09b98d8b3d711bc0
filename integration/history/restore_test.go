package history

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// dump is a file that the newest pg_dump wrote, which reads every version.
type dump struct {
	t    *testing.T
	file string
}

func (s *scene) dump(args ...string) dump {
	d := dump{s.t, filepath.Join(youngCluster(s.t).Dir(), rig.Name("dump"))}
	tool(s.t, youngCluster(s.t), "pg_dump", append(args, "--format=custom", "--file", d.file, s.DB.URL)...)
	return d
}

// restore loads the dump into a new database.
func (d dump) restore(pg *servers.Postgres, args ...string) *rig.Database {
	db := rig.DatabaseOn(d.t, pg.URL("postgres"))
	d.load(db, args...)
	return db
}

func (d dump) load(db *rig.Database, args ...string) {
	tool(d.t, youngCluster(d.t), "pg_restore", append(args, "--single-transaction", "--dbname", db.URL, d.file)...)
}

func (s *scene) requireXidsFromTheFuture(want bool) {
	s.t.Helper()
	require.Equal(s.t, want, rig.Value[bool](s.DB, "SELECT min(xid::text::bigint) > txid_current() FROM outbox.events"))
}

// inBothDirections restores into a cluster whose xids are lower, and into one whose xids are higher.
func inBothDirections(t *testing.T, test func(t *testing.T, s *scene, restore func())) {
	t.Parallel()
	for name, lower := range map[string]bool{"lower xids": true, "higher xids": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := oldCluster(t), youngCluster(t)
			if !lower {
				from, to = to, futureCluster(t)
			}
			s := sceneOn(t, from)
			test(t, s, func() {
				s.DB = s.dump().restore(to)
				s.requireXidsFromTheFuture(lower)
			})
		})
	}
}

var futureCluster = lazyCluster(18, "7")

func TestRestoreWithUnpublishedWork(t *testing.T) {
	inBothDirections(t, func(_ *testing.T, s *scene, restore func()) {
		s.leaveWork()
		restore()
		s.Run(2, 20)
		relay := s.relay()
		s.publish()
		// A second recovery must not take the restored rows for late ones.
		require.Zero(s.t, relay.Stop())
		s.relay()
		s.requireExactlyOnce()
	})
}

func TestRestoreBeforeAnyRelayHasRun(t *testing.T) {
	inBothDirections(t, func(_ *testing.T, s *scene, restore func()) {
		s.writeBacklog()
		restore()
		s.Run(2, 20)
		s.relay()
		s.requireExactlyOnce()
	})
}

func TestRestoreWhileKafkaIsAheadOfTheDatabase(t *testing.T) {
	inBothDirections(t, func(t *testing.T, s *scene, restore func()) {
		relay := s.relay()
		late := s.openLate()
		release := s.holdMirror()
		s.Run(2, 20)
		s.awaitKafka()
		relay.Kill()
		release()
		require.Positive(t, s.queued())
		require.NoError(t, late.Commit(t.Context()))

		restore()
		s.relay()
		s.requireExactlyOnce()
	})
}

func TestRestoreKeepsParkedAndScheduledEventsAndIdempotencyKeys(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, oldCluster(t))
	missing := s.kafka.TopicName()
	const keyed = "SELECT outbox.enqueue($1, 'k'::text, 'parked'::text, idempotency_key => 'once')"
	s.DB.Exec(keyed, missing)
	s.DB.Exec("SELECT outbox.enqueue($1, 'k'::text, 'scheduled'::text, deliver_at => now() + '1 day')", missing)
	relay := s.relay()
	s.publish()
	require.Zero(t, relay.Stop())
	require.Equal(t, 1, s.DB.Int("SELECT parked_events FROM outbox.status"))

	s.DB = s.dump().restore(youngCluster(t))
	require.False(t, rig.Value[bool](s.DB, keyed, missing))
	s.DB.Exec("SELECT outbox.enqueue($1, 'k'::text, 'behind'::text)", missing)
	s.DB.Exec("UPDATE outbox.scheduled SET deliver_at = now()")
	s.relay()
	s.DB.Await("all three to be parked", "SELECT parked_events = 3 FROM outbox.status")
	s.kafka.CreateTopic(missing, 1)
	s.DB.Await("the release", "SELECT parked_events = 0 FROM outbox.status")
	s.requireExactlyOnce()
	require.Equal(t, []string{"parked", "behind", "scheduled"}, rig.Values(s.kafka.Collect(missing).Drain()))
}

func TestRestoredXidsAreUsedAgain(t *testing.T) {
	t.Parallel()
	target := rig.StartPostgres(t, servers.PostgresOptions{Major: 18, Settings: map[string]string{"autovacuum": "off"}})
	s := sceneOn(t, youngCluster(t))
	s.useXidsBelow(s.DB.Int("SELECT txid_current() + 1000"))
	s.leaveWork()
	first := s.DB.Int("SELECT min(xid::text::bigint) FROM outbox.events WHERE key = 'late'")
	last := s.DB.Int("SELECT max(xid::text::bigint) FROM outbox.events")
	s.DB = s.dump().restore(target)
	s.requireXidsFromTheFuture(true)
	const collisions = "SELECT count(*) FROM (SELECT FROM outbox.events GROUP BY xid HAVING count(DISTINCT created_at) > 1) AS shared"

	// At the relay's first read, the xid of the restored late transaction is running here.
	s.useXidsBelow(first)
	twin := s.DB.Begin()
	s.WriteIn(twin, "twin", 2)
	var xid int
	require.NoError(t, twin.QueryRow(t.Context(), "SELECT txid_current()").Scan(&xid))
	require.Equal(t, first, xid)
	s.Run(2, 30)
	before := s.DB.Int(collisions)

	relay := s.relay()
	s.DB.AwaitMirror()
	require.NoError(t, twin.Commit(t.Context()))
	for s.DB.Int("SELECT txid_current()") <= last {
		s.Run(2, 30)
	}
	require.Greater(t, s.DB.Int(collisions), before+1, "xids shared with restored rows, while the relay ran")
	relay.Kill()
	s.relay()
	s.requireExactlyOnce()
}

// useXidsBelow makes next the next xid of a server that does nothing else.
func (s *scene) useXidsBelow(next int) {
	s.DB.Exec(fmt.Sprintf("DO $$ BEGIN WHILE txid_current() < %d LOOP COMMIT; END LOOP; END $$", next-1))
}

func TestRestoreOfAnOlderDump(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, oldCluster(t))
	s.leaveWork()
	backup, repeats := s.dump(), s.queued()
	relay := s.relay()
	s.Commit("doomed", doomed)
	s.DB.AwaitMirror()
	require.Zero(t, relay.Stop())

	s.DB = backup.restore(youngCluster(t))
	s.Run(2, 20)
	s.requireRewritten(s.relay(), doomed, repeats)
}

func TestRestoreInPlaceUnderARunningRelay(t *testing.T) {
	t.Parallel()
	pg := youngCluster(t)
	s := sceneOn(t, pg)
	s.leaveWork()
	backup, repeats := s.dump(), s.queued()
	relay := s.relay()
	s.Commit("doomed", doomed)
	s.DB.AwaitMirror()

	admin := rig.Connect(t, pg.URL("postgres"))
	admin.Exec("DROP DATABASE " + s.DB.Name + " WITH (FORCE)")
	relay.WaitLog("cannot publish")
	admin.Exec("CREATE DATABASE " + s.DB.Name)
	s.moveTo(pg)
	backup.load(s.DB)
	s.requireRewritten(relay, doomed, repeats)
}

func TestRelayWaitsForARestoreToFinish(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, oldCluster(t))
	s.leaveWork()
	backup := s.dump()
	s.DB = backup.restore(youngCluster(t), "--section=pre-data")
	relay := s.relay()
	relay.WaitLog("a restore is still running")
	backup.load(s.DB, "--section=data")
	backup.load(s.DB, "--section=post-data")
	s.requireExactlyOnce()

	// A parallel restore finishes the ring while it still loads other tables.
	require.Zero(t, relay.Stop())
	s.DB.Exec("ALTER TABLE outbox.parked_events DROP CONSTRAINT parked_events_pkey")
	s.relay().WaitLog("a restore is still running")
}

func TestCloneOnTheSameBrokers(t *testing.T) {
	t.Parallel()
	// While the original is idle, nothing tells the clone that it is one, and it is the original that gives way.
	for name, busy := range map[string]bool{"original idle": false, "original busy": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original := sceneOn(t, youngCluster(t))
			originalRelay := original.relay()
			original.publish()
			clone := newScene(t, original.dump().restore(youngCluster(t)), original.kafka)
			clone.DB.Exec("TRUNCATE workload.ledger")

			forked, forkedRelay, other := original, originalRelay, clone
			if busy {
				original.publish()
				stop := original.Start(1)
				forked, forkedRelay, other = clone, clone.relay(), original
				clone.publish()
				stop()
			} else {
				clone.relay()
				clone.publish()
			}
			original.publish()
			forked.requireRewritten(forkedRelay, 0, 0)
			other.publish() // it learns only now that the fork's recovery fenced it

			const fencings = "SELECT fencings_last_hour FROM outbox.status"
			before := original.DB.Int(fencings) + clone.DB.Int(fencings)
			other.requireExactlyOnce()
			forked.publish()
			require.Equal(t, before, original.DB.Int(fencings)+clone.DB.Int(fencings), "the two still fence each other")
		})
	}
}
