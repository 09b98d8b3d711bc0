package retention

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func TestSizeStaysFlatBesideAnOldSnapshot(t *testing.T) {
	t.Parallel()
	const laps, eventsPerLap, bytesPerEvent, slack = 3, 3000, 600, 512 << 10
	s := newScene(t, rig.NewOutbox(t))
	holdSnapshot(t, s.DB)
	relay := s.relay(shortRetention)
	stop := s.Start(1)
	for lap := range laps {
		s.Commit("burst", eventsPerLap)
		written := s.newestID()
		rig.Eventually(t, "the ring to turn", func() bool { return !s.keepsUpTo(written) })
		// However slow the machine, the disk holds no more than the events since then need.
		bytes := s.DB.Int("SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree('outbox.events')")
		t.Logf("lap %d: %d events written, %d bytes in the ring", lap, s.newestID(), bytes)
		require.Less(t, bytes, slack+(s.newestID()-written)*bytesPerEvent)
	}
	stop()
	s.Verify(s.kafka)
	require.Zero(t, relay.Stop())

	const slots = "FROM pg_stat_user_tables WHERE relid IN (SELECT relid FROM pg_partition_tree('outbox.events'))"
	s.DB.Await("the statistics", "SELECT sum(n_tup_ins) >= $1 "+slots, laps*eventsPerLap)
	require.Zero(t, s.DB.Int("SELECT sum(n_tup_upd + n_tup_del)::bigint "+slots), "events were updated or deleted")
}

func TestRotationBesideWritersAndPgDump(t *testing.T) {
	t.Parallel()
	// Postgres logs every wait for a lock that lasts a millisecond.
	pg := rig.StartPostgres(t, servers.PostgresOptions{Settings: map[string]string{"log_lock_waits": "on", "deadlock_timeout": "1ms"}})
	s := newScene(t, rig.DatabaseOn(t, pg.URL("postgres")).Migrate())
	s.Commit("more than a pipe holds", 1000)
	written := s.newestID()

	t.Log("a dump whose output nobody reads holds every slot")
	slow := pg.Command(t.Context(), "pg_dump", s.DB.Name)
	output, err := slow.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, slow.Start())
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)
	s.relay(shortRetention)
	rig.Eventually(t, "the first slot to be long overdue", func() bool {
		s.Run(2, 10)
		return s.DB.Int("SELECT count(*) FROM outbox.published_slots WHERE slot = 0 AND since < now() - interval '2.5 s'") == 1
	})
	s.DB.AwaitMirror()
	require.True(t, s.keepsUpTo(written))
	require.NotContains(t, pg.Log(), "AccessExclusiveLock on relation", "a truncation queued for its lock")
	_, err = io.Copy(io.Discard, output)
	require.NoError(t, err)
	require.NoError(t, slow.Wait())

	t.Log("dumps come and go while the ring turns")
	written = s.newestID()
	for s.keepsUpTo(written) {
		_, err := pg.Tool(t.Context(), "pg_dump", s.DB.Name)
		require.NoError(t, err)
		s.Run(2, 150)
	}
	s.Verify(s.kafka)
	require.NotContains(t, pg.Log(), "deadlock detected")
	require.NotRegexp(t, `waiting for (RowExclusive|AccessExclusive)Lock on relation`, pg.Log())
}

// Each case leaves an unpublished event in slot 0, and only published ones in slot 1.
func TestNothingUnpublishedGoes(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T, *scene){
		"an open writer": func(t *testing.T, s *scene) {
			open := s.DB.Begin()
			s.WriteIn(open, "open", 3)
			s.publishWitness()
			s.relay(shortRetention)
			s.requireOnlyWitnessGoes()
			require.NoError(t, open.Commit(t.Context()))
		},
		"a prepared transaction": func(t *testing.T, s *scene) {
			open := s.DB.Begin()
			s.WriteIn(open, "prepared", 3)
			_, err := open.Exec(t.Context(), "PREPARE TRANSACTION '"+s.DB.Name+"'")
			require.NoError(t, err)
			defer s.DB.Exec("COMMIT PREPARED '" + s.DB.Name + "'")
			s.publishWitness()
			s.relay(shortRetention)
			s.requireOnlyWitnessGoes()
		},
		"a late transaction": func(t *testing.T, s *scene) {
			late := s.DB.Begin()
			s.WriteIn(late, "late", 3)
			s.publishWitness()
			require.NoError(t, late.Commit(t.Context()))
			s.DB.Exec("SELECT outbox.configure(paused => true)")
			s.relay(shortRetention)
			s.requireOnlyWitnessGoes()
			s.DB.Exec("SELECT outbox.configure(paused => false)")
		},
		"a transaction that straddles the cursor": func(t *testing.T, s *scene) {
			straddler := s.DB.Begin()
			s.WriteIn(straddler, "straddler", 3)
			writeTo(s.DB, 1)
			// With a limit of one parked event, the relay stalls after its first read, which ends inside the straddler.
			s.DB.Exec("SELECT outbox.enqueue($1, NULL::text, ''::text)", s.kafka.TopicName())
			writeTo(s.DB, 2)
			s.WriteIn(straddler, "straddler", 1000)
			require.NoError(t, straddler.Commit(t.Context()))
			relay := s.relay(shortRetention, "RELAY_MAX_PARKED_EVENTS=1")
			s.requireOnlyWitnessGoes()
			require.True(t, rig.Value[bool](s.DB, `SELECT bool_and(id <= last_id AND pg_visible_in_snapshot(xid, snapshot))
				FROM outbox.events_0, outbox.state`), "the cursor has not passed the straddler's first rows")
			require.Zero(t, relay.Stop())
			s.relay(shortRetention)
		},
		"Kafka is silent": func(t *testing.T, s *scene) {
			s.publishWitness()
			s.DB.Exec("SELECT outbox.configure(retention_paused => true)")
			broker := s.kafka.Proxy()
			s.relay(shortRetention, "RELAY_BROKERS="+broker.Addr()).WaitLog("msg=leading")
			broker.BlackHole()
			writeTo(s.DB, 0)
			s.Commit("unsent", 3)
			writeTo(s.DB, 2)
			s.DB.Exec("SELECT outbox.configure(retention_paused => false)")
			s.requireOnlyWitnessGoes()
			require.Equal(t, 3, s.DB.Int("SELECT backlog FROM outbox.status"))
			broker.Heal()
			broker.Cut()
		},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, rig.NewOutbox(t))
			s.Commit("first", 3)
			test(t, s)
			s.Verify(s.kafka)
			s.awaitEmptyRing()
		})
	}
}

// publishWitness fills slot 1, has all that is committed published, and leaves no relay.
func (s *scene) publishWitness() {
	writeTo(s.DB, 1)
	s.Commit("witness", 3)
	writeTo(s.DB, 2)
	relay := s.relay()
	s.DB.AwaitMirror()
	require.Zero(s.t, relay.Stop())
}

func (s *scene) requireOnlyWitnessGoes() {
	s.t.Helper()
	s.DB.Await("slot 1 to be emptied", "NOT EXISTS (SELECT FROM outbox.events_1)")
	require.Positive(s.t, s.DB.Int("SELECT count(*) FROM outbox.events_0"))

	// A row can also land after the slot's clock has started, so the truncation must look for itself.
	tx := s.DB.Begin()
	_, err := tx.Exec(s.t.Context(), `SELECT outbox.lock_state(); DELETE FROM outbox.published_slots WHERE slot = 0;
		INSERT INTO outbox.published_slots SELECT 0, max(id), 1, 'epoch' FROM outbox.events_0`)
	require.NoError(s.t, err)
	var truncated bool
	require.NoError(s.t, tx.QueryRow(s.t.Context(), "SELECT outbox.truncate_slot(lease, 0::smallint) FROM outbox.state").Scan(&truncated))
	require.False(s.t, truncated)
	require.NoError(s.t, tx.Rollback(s.t.Context()))
}

func TestPausedRetentionKeepsEverything(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t))
	env := rig.Env(s.DB.URL, s.kafka.Seeds)
	require.Zero(t, rig.Run(t, env, "pause", "--retention").ExitCode)
	s.relay(shortRetention)
	s.Run(2, 20)
	s.DB.Await("a slot to be long overdue", "SELECT min(since) < now() - interval '2.5 s' FROM outbox.published_slots")
	s.Run(2, 20)
	require.Equal(t, s.Verify(s.kafka).Events, s.DB.Int("SELECT count(*) FROM outbox.events"))

	require.Zero(t, rig.Run(t, env, "resume", "--retention").ExitCode)
	s.awaitEmptyRing()
}

func TestExpiredKeysAndParkingHistoryArePruned(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t))
	topic, missing := s.kafka.Topic(1), s.kafka.TopicName()
	const enqueue = "SELECT count(*) FROM generate_series(1, $3::int) AS n WHERE outbox.enqueue($1, n, ''::text, idempotency_key => $2::text || n)"
	require.Equal(t, 10, s.DB.Int(enqueue, topic, "kept-", 10))
	s.DB.Exec("SELECT outbox.configure(idempotency_window => '1 ms', retention_paused => true)")
	require.Equal(t, 4500, s.DB.Int(enqueue, topic, "expired-", 4500))
	s.DB.Exec("SELECT outbox.enqueue($1, NULL::text, ''::text)", missing)
	s.relay(shortRetention)
	s.DB.Await("the parking", "EXISTS (SELECT FROM outbox.parked)")
	s.kafka.CreateTopic(missing, 1)
	s.DB.Await("the release", "EXISTS (SELECT FROM outbox.unparked_transactions)")
	s.DB.Await("the expired keys to go", "SELECT count(*) = 10 FROM outbox.idempotency_keys")

	s.DB.Exec("SELECT outbox.configure(retention_paused => false)")
	s.awaitEmptyRing()
	s.DB.Await("the parking history to go", "NOT EXISTS (SELECT FROM outbox.unparked_transactions)")
	require.Zero(t, s.DB.Int("SELECT count(*) FROM outbox.parked_events"))
	require.Zero(t, s.DB.Int(enqueue, topic, "kept-", 10), "a key must outlive its event")
}
