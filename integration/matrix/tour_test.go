package matrix

import (
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

// setting says how each party reaches one database.
type setting struct {
	// admin watches, directly and as a superuser.
	admin                          *rig.Database
	owner, writer, relay, operator string
	// migrated runs once the outbox is there.
	migrated func()
}

func everyoneAt(admin *rig.Database, url string) setting {
	return setting{admin, url, url, url, url, func() {}}
}

// tour installs the outbox and uses each part of it.
type tour struct {
	setting
	t        *testing.T
	kafka    *rig.Kafka
	workload *rig.Workload
}

func takeTour(t *testing.T, s setting) {
	tour := tour{setting: s, t: t, kafka: rig.SharedKafka(t)}
	tour.command(s.owner, "migrate")
	s.migrated()
	tour.workload = rig.NewWorkload(t, rig.Connect(t, s.writer), tour.kafka.Topic(2), tour.kafka.Topic(1))
	tour.write()

	leader := rig.StartRelay(t, rig.Env(s.relay, tour.kafka.Seeds))
	leader.WaitLog("msg=leading")
	standby := rig.StartRelay(t, rig.Env(s.relay, tour.kafka.Seeds, "RELAY_RETENTION=1s"))
	stop := tour.workload.Start(2)
	tour.park()
	stop()
	tour.inspect()

	stop = tour.workload.Start(2)
	require.Zero(t, leader.Stop())
	standby.WaitLog("msg=leading")
	tour.write()
	stop()
	tour.admin.Await("retention to empty the ring", "NOT EXISTS (SELECT FROM outbox.events)")
	tour.admin.Await("the parking history to go", "NOT EXISTS (SELECT FROM outbox.unparked_transactions)")
	tour.write()
	tour.workload.Verify(tour.kafka)

	require.Zero(t, standby.Stop())
	require.NotContains(t, leader.Log()+standby.Log(), "cannot", "the relay met an error, though it got over it")
}

// write commits a late transaction among others.
func (tour tour) write() {
	late := tour.workload.DB.Begin()
	tour.workload.WriteIn(late, "late", 3)
	tour.workload.Run(1, 20)
	require.NoError(tour.t, late.Commit(tour.t.Context()))
}

// park sends three events to a topic that does not exist: one with an idempotency key, one scheduled, one to discard.
func (tour tour) park() {
	missing := tour.kafka.TopicName()
	enqueue := func(arguments string) bool {
		return rig.Value[bool](tour.workload.DB, "SELECT outbox.enqueue($1, 'key'::text, "+arguments+")", pgx.QueryExecModeExec, missing)
	}
	require.True(tour.t, enqueue("'discarded'::text"))
	require.True(tour.t, enqueue("'keyed'::text, idempotency_key => 'once'"))
	require.False(tour.t, enqueue("'keyed'::text, idempotency_key => 'once'"))
	require.True(tour.t, enqueue("'scheduled'::text, deliver_at => clock_timestamp() + '200 ms'"))
	tour.admin.Await("the parking", "SELECT count(*) = 3 FROM outbox.parked")
	require.Equal(tour.t, 3, tour.workload.DB.Int("SELECT count(*) FROM outbox.pending WHERE state = 'parked'", pgx.QueryExecModeExec))

	require.Contains(tour.t, tour.command(tour.relay, "parked", "list"), missing)
	tour.command(tour.operator, "parked", "discard", strconv.Itoa(tour.admin.Int("SELECT min(id) FROM outbox.parked")))
	tour.kafka.CreateTopic(missing, 1)
	tour.command(tour.operator, "parked", "retry")
	tour.admin.Await("the release", "NOT EXISTS (SELECT FROM outbox.parked)")
	require.Equal(tour.t, []string{"keyed", "scheduled"}, rig.Values(tour.kafka.Collect(missing).Drain()))
}

func (tour tour) inspect() {
	tour.admin.Await("the backlog to go", "SELECT backlog = 0 FROM outbox.status")
	for _, looks := range []string{"status", "doctor", "verify"} {
		tour.command(tour.relay, looks)
	}
	tour.command(tour.operator, "replay", "--all", "--dry-run")
	tour.command(tour.operator, "pause")
	tour.admin.Await("the pause", "SELECT activity = 'paused' FROM outbox.status")
	tour.command(tour.operator, "resume")
}

func (tour tour) command(url string, args ...string) string {
	tour.t.Helper()
	return rig.Succeed(tour.t, rig.Env(url, tour.kafka.Seeds), args...)
}
