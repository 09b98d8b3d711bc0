package retention

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

const shortRetention = "RELAY_RETENTION=1s"

// scene is an outbox with a workload, and no relay yet.
type scene struct {
	*rig.Workload
	t     *testing.T
	kafka *rig.Kafka
}

func newScene(t *testing.T, db *rig.Database) *scene {
	k := rig.SharedKafka(t)
	return &scene{rig.NewWorkload(t, db, k.Topic(2)), t, k}
}

func (s *scene) relay(extra ...string) *rig.Relay {
	return rig.StartRelay(s.t, rig.Env(s.DB.URL, s.kafka.Seeds, extra...))
}

func (s *scene) awaitEmptyRing() {
	s.t.Helper()
	s.DB.Await("retention to remove every event", "NOT EXISTS (SELECT FROM outbox.events)")
}

func (s *scene) newestID() int { return s.DB.Int("SELECT last_value FROM outbox.event_id") }

func (s *scene) keepsUpTo(id int) bool {
	return rig.Value[bool](s.DB, "SELECT EXISTS (SELECT FROM outbox.events WHERE id <= $1)", id)
}

// writeTo moves writers to a slot, as a relay does in time.
func writeTo(db *rig.Database, slot int) {
	db.Exec("SELECT setval('outbox.ring_position', outbox.server_stamp() + $1)", slot)
}

// holdSnapshot keeps every row that dies from now on from being cleaned up.
func holdSnapshot(t *testing.T, db *rig.Database) {
	_, err := db.Begin().Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	require.NoError(t, err)
	require.Positive(t, db.Int(`SELECT count(backend_xmin) FROM pg_stat_activity
		WHERE datname = current_database() AND state = 'idle in transaction'`))
}
