package history

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

const historyChanged = `msg="history changed"`

// scene is an outbox with a workload for two topics. Its DB follows the database from server to server.
type scene struct {
	*rig.Workload
	t     *testing.T
	kafka *rig.Kafka
}

func newScene(t *testing.T, db *rig.Database, k *rig.Kafka) *scene {
	return &scene{rig.NewWorkload(t, db, k.Topic(2), k.Topic(1)), t, k}
}

func sceneOn(t *testing.T, pg *servers.Postgres) *scene {
	return newScene(t, rig.DatabaseOn(t, pg.URL("postgres")).Migrate(), rig.SharedKafka(t))
}

// moveTo goes on with the database of the same name on another server.
func (s *scene) moveTo(pg *servers.Postgres) { s.DB = rig.Connect(s.t, pg.URL(s.DB.Name)) }

func (s *scene) env(extra ...string) []string { return rig.Env(s.DB.URL, s.kafka.Seeds, extra...) }

func (s *scene) relay(extra ...string) *rig.Relay { return rig.StartRelay(s.t, s.env(extra...)) }

// queued counts the events that the database does not know to be published or parked.
func (s *scene) queued() int {
	return s.DB.Int("SELECT count(*) FROM outbox.pending WHERE state = 'queued'")
}

// publish commits some transactions, and waits until a running relay has recorded them.
func (s *scene) publish() {
	s.t.Helper()
	s.Run(2, 20)
	s.DB.AwaitMirror()
}

// awaitKafka waits until the topics hold as many events as the database has committed.
func (s *scene) awaitKafka() {
	s.t.Helper()
	s.kafka.Collect(s.Topics...).Wait(s.DB.Int("SELECT sum(events) FROM workload.ledger"))
}

func (s *scene) forks() int { return s.DB.Int("SELECT forks FROM outbox.status") }

// openLate leaves a transaction open, below the id that a running relay has recorded.
func (s *scene) openLate() pgx.Tx {
	late := s.DB.Begin()
	s.WriteIn(late, "late", 3)
	s.publish()
	return late
}

// leaveWork publishes for a while, and then leaves no relay and each kind of
// unpublished event: a late transaction, and a backlog of several reads with one that spans it.
func (s *scene) leaveWork() {
	s.t.Helper()
	relay := s.relay()
	late := s.openLate()
	require.Zero(s.t, relay.Stop())
	require.NoError(s.t, late.Commit(s.t.Context()))
	s.writeBacklog()
	require.Equal(s.t, 3, s.DB.Int("SELECT count(*) FROM outbox.pending WHERE id < (SELECT last_id FROM outbox.state)"))
}

func (s *scene) writeBacklog() {
	spanning := s.DB.Begin()
	s.WriteIn(spanning, "spanning", 2)
	s.Run(4, 120)
	s.WriteIn(spanning, "spanning", 2)
	require.NoError(s.t, spanning.Commit(s.t.Context()))
}

// holdMirror keeps a running relay from recording its position. After release, nothing that it tried has landed.
func (s *scene) holdMirror() (release func()) {
	const waiters = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
	holder := s.DB.Begin()
	_, err := holder.Exec(s.t.Context(), "LOCK outbox.relay_state IN EXCLUSIVE MODE")
	require.NoError(s.t, err)
	return func() {
		s.DB.Exec("SELECT pg_terminate_backend(pid, 60000) " + waiters)
		require.NoError(s.t, holder.Rollback(s.t.Context()))
	}
}

// requireExactlyOnce needs a running relay. Whatever it was going to repeat comes before the events that this adds.
func (s *scene) requireExactlyOnce() {
	s.t.Helper()
	s.openLateAndCommit()
	s.Verify(s.kafka)
	require.Zero(s.t, s.forks(), "the relay reported a change of history")
}

// openLateAndCommit shows that the relay judges this server's xids rightly.
func (s *scene) openLateAndCommit() {
	require.NoError(s.t, s.openLate().Commit(s.t.Context()))
	s.DB.AwaitMirror()
}

// requireRewritten requires what holds after a history has lost commits: the relay says
// so once, no surviving event is missing, and repeats keep their idempotency keys.
func (s *scene) requireRewritten(relay *rig.Relay, lostCommits, repeats int) {
	s.t.Helper()
	relay.WaitLog(historyChanged)
	s.requireRepeats(lostCommits, repeats)
	require.Equal(s.t, 1, s.forks())
}

func (s *scene) requireRepeats(lostCommits, repeats int) {
	s.t.Helper()
	s.openLateAndCommit()
	report := s.Check(s.kafka)
	require.Equal(s.t, lostCommits, report.Phantom, "events that were published and then lost by the database: %s", report)
	require.Equal(s.t, repeats, report.Repeated, report.String())
	report.Phantom, report.Repeated = 0, 0
	require.NoError(s.t, report.Err())

	keys := map[string]string{}
	for _, record := range s.kafka.Collect(s.Topics...).Drain() {
		key := rig.Header(record, "idempotency-key")
		if first, repeated := keys[string(record.Value)]; repeated {
			require.Equal(s.t, first, key)
		}
		keys[string(record.Value)] = key
	}
}

// requireStop requires that the relay ends with a fault whose message has each of the parts.
func requireStop(t *testing.T, relay *rig.Relay, parts ...string) {
	t.Helper()
	require.Equal(t, 1, relay.Wait())
	for _, part := range parts {
		require.Contains(t, relay.Log(), part)
	}
}

func (s *scene) command(args ...string) string {
	s.t.Helper()
	return rig.Succeed(s.t, s.env(), args...)
}

func tool(t *testing.T, pg *servers.Postgres, name string, args ...string) {
	t.Helper()
	_, err := pg.Tool(t.Context(), name, args...)
	require.NoError(t, err)
}

// The clusters that tests share if they only need databases. Every xid of the old one is above all of the young one's.
var (
	youngCluster = lazyCluster(18, "0")
	oldCluster   = lazyCluster(0, "3")
)

func lazyCluster(major int, xidEpoch string) func(*testing.T) *servers.Postgres {
	start := sync.OnceValues(func() (*servers.Postgres, error) {
		ctx := context.Background()
		pg, err := servers.InitPostgres(ctx, servers.PostgresOptions{Major: major, Settings: map[string]string{
			"wal_level": "logical", "max_logical_replication_workers": "20", "max_worker_processes": "24",
			"max_replication_slots": "30", "max_wal_senders": "30", "wal_retrieve_retry_interval": "50ms"}})
		if err != nil {
			return nil, err
		}
		if _, err := pg.Tool(ctx, "pg_resetwal", "--epoch", xidEpoch, pg.DataDir()); err != nil {
			return nil, err
		}
		return pg, pg.Start(ctx)
	})
	return func(t *testing.T) *servers.Postgres {
		pg, err := start()
		require.NoError(t, err)
		return pg
	}
}
