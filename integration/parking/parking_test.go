// Package parking proves what becomes of events that Kafka will not take, and the at-least-once mode.
package parking

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

// noise is SQL for text of about 32 times %d bytes that does not compress well.
const noise = `(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, %d))`

func parked(db *rig.Database) int { return db.Int(`SELECT count(*) FROM outbox.parked`) }

func waitParked(t *testing.T, db *rig.Database, want int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%d parked transactions", want), func() bool { return parked(db) == want })
}

// verifyBesideParking allows only what parking allows: overtaking by other keys.
func verifyBesideParking(t *testing.T, w *rig.Workload, k *rig.Kafka) {
	t.Helper()
	report := w.Check(k)
	report.Overtaken = 0
	require.NoError(t, report.Err())
}

func TestARefusedTransactionIsParkedWholeAndHealsByItself(t *testing.T) {
	t.Parallel()
	causes := map[string]struct {
		configs []string // nil: the topic does not exist
		enqueue string
		reason  string
		mend    func(*testing.T, *rig.Kafka, string)
	}{
		"no topic": {nil, `$1, 'k', 'bad'`, "does not exist",
			func(_ *testing.T, k *rig.Kafka, topic string) { k.CreateTopic(topic, 1) }},
		"no partition": {[]string{}, `$1, 'k', 'bad', partition => 2`, "has no partition 2",
			func(t *testing.T, k *rig.Kafka, topic string) {
				added, err := k.Admin.UpdatePartitions(t.Context(), 3, topic)
				require.NoError(t, err)
				require.NoError(t, added.Error())
			}},
		"too large": {[]string{"max.message.bytes=2000"}, `$1, 'k', ` + fmt.Sprintf(noise, 500), "too large",
			func(_ *testing.T, k *rig.Kafka, topic string) { k.ConfigureTopic(topic, "max.message.bytes", "100000") }},
		"no key for a compacted topic": {[]string{"cleanup.policy=compact"}, `$1, NULL, 'bad'`, "invalid",
			func(_ *testing.T, k *rig.Kafka, topic string) { k.ConfigureTopic(topic, "cleanup.policy", "delete") }},
	}
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, k := rig.NewOutbox(t), rig.SharedKafka(t)
			good, bad := k.Topic(1), k.TopicName()
			if cause.configs != nil {
				k.CreateTopic(bad, 1, cause.configs...)
			}
			db.Exec(`SELECT outbox.enqueue($1, 'a', 'before')`, good)
			db.Exec(`SELECT outbox.enqueue($2, 'a', 'companion'), outbox.enqueue($2, NULL, 'keyless companion'),
				outbox.enqueue(`+cause.enqueue+`)`, bad, good)
			db.Exec(`SELECT outbox.enqueue($1, 'a', 'behind'), outbox.enqueue($1, 'b', 'with it')`, good)
			db.Exec(`SELECT outbox.enqueue($1, 'b', 'behind that')`, good)
			db.Exec(`SELECT outbox.enqueue($1, 'c', 'other key'), outbox.enqueue($1, NULL, 'no key')`, good)
			env := rig.Env(db.URL, k.Seeds)
			relay, seen := rig.StartRelay(t, env), k.Collect(good)

			waitParked(t, db, 3)
			require.Contains(t, rig.Value[string](db, `SELECT reason FROM outbox.parked ORDER BY id LIMIT 1`), cause.reason)
			require.Equal(t, 6, db.Int(`SELECT count(*) FROM outbox.pending WHERE state = 'parked'`))
			flowing := []string{"before", "other key", "no key"}
			require.Equal(t, flowing, rig.Values(seen.Drain()))

			// A successor holds the same keys back.
			require.Zero(t, relay.Stop())
			db.Exec(`SELECT outbox.enqueue($1, 'b', 'after a restart')`, good)
			relay = rig.StartRelay(t, env)
			waitParked(t, db, 4)
			require.Equal(t, flowing, rig.Values(seen.Drain()))

			cause.mend(t, k, bad)
			mended := time.Now()
			waitParked(t, db, 0)
			t.Logf("healed after %s", time.Since(mended).Round(time.Millisecond))
			require.Equal(t, append(flowing, "companion", "keyless companion", "behind", "with it", "behind that", "after a restart"),
				rig.Values(seen.Drain()))
			require.Len(t, k.Collect(bad).Drain(), 1)
			require.Zero(t, db.Int(`SELECT count(*) FROM outbox.parked_events`))
			require.NotContains(t, relay.Log(), "cannot publish")
		})
	}
}

func TestARefusedRecordsNeighboursAreNeitherLostNorBlamed(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	// The small events fit one by one, but not in the batches that the client would make of them.
	topic := k.Topic(1, "max.message.bytes=3000", "cleanup.policy=compact")
	var want []string
	for i := range 300 {
		switch i {
		case 100:
			db.Exec(`SELECT outbox.enqueue($1, 'large', `+fmt.Sprintf(noise, 500)+`)`, topic)
		case 200:
			db.Exec(`SELECT outbox.enqueue($1, NULL, 'keyless')`, topic)
		default:
			db.Exec(`SELECT outbox.enqueue($1, $2::text, `+fmt.Sprintf(noise, 1+i%60)+`)`, topic, strconv.Itoa(i))
			want = append(want, strconv.Itoa(i))
		}
	}
	rig.StartRelay(t, rig.Env(db.URL, k.Seeds))
	seen := k.Collect(topic)
	seen.Wait(len(want))
	var keys []string
	for _, record := range seen.Drain() {
		keys = append(keys, string(record.Key))
	}
	require.Equal(t, want, keys)
	waitParked(t, db, 2)
	require.Equal(t, []int64{101, 201}, rig.Value[[]int64](db, `SELECT array_agg(id ORDER BY id) FROM outbox.parked`))
}

func TestParkingAndReleaseSurviveKills(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	good, late := k.Topic(3), k.TopicName()
	w := rig.NewWorkload(t, db, good, late)
	env := rig.Env(db.URL, k.Seeds)
	random := rand.New(rand.NewPCG(1, 2))
	// Each relay is killed at some moment after the parked table has changed.
	killAfterChange := func() {
		before := parked(db)
		db.Exec(`UPDATE outbox.relay_state SET expires_at = '-infinity'`) // spares the wait for the lease
		relay := rig.StartRelay(t, env)
		rig.Eventually(t, "a change of the parked table", func() bool {
			return parked(db) != before || db.Int(`SELECT count(*) FROM outbox.parked_transactions WHERE release_counter > 0`) > 0
		})
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		relay.Kill()
	}
	for range 3 {
		w.Run(4, 200)
		killAfterChange()
	}
	require.Positive(t, parked(db))
	k.CreateTopic(late, 3)
	for parked(db) > 0 {
		w.Run(4, 20)
		killAfterChange()
	}
	rig.StartRelay(t, env)
	verifyBesideParking(t, w, k)
}

func TestAnOutageParksNothing(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	network := k.Proxy()
	used, unused := k.Topic(2), k.Topic(2)
	w := rig.NewWorkload(t, db, used, unused)
	relay := rig.StartRelay(t, rig.Env(db.URL, []string{network.Addr()}, "RELAY_TRANSACTION_TIMEOUT=3s"))
	w.Commit("a", 1, used)
	k.Collect(used).Wait(1)

	network.Refuse()
	w.Commit("a", 2, used)
	relay.WaitLog("cannot publish")
	w.Run(2, 50)
	network.Heal()

	w.Verify(k)
	require.Zero(t, db.Int(`SELECT count(*) FROM outbox.unparked_transactions`)+parked(db))
}

func TestPastTheLimitTheRelayStopsAdvancingAndSaysWhy(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	good, late := k.Topic(1), k.TopicName()
	w := rig.NewWorkload(t, db, good, late)
	w.Commit("a", 10, late)
	relay := rig.StartRelay(t, rig.Env(db.URL, k.Seeds, "RELAY_MAX_PARKED_EVENTS=10"))
	relay.WaitLog("have reached their limit of 10")
	w.Commit("b", 1, good)
	rig.Eventually(t, "the status", func() bool {
		return db.Int(`SELECT count(*) FROM outbox.status WHERE activity = 'stalled' AND fault LIKE '%limit of 10%' AND backlog = 1`) == 1
	})
	require.Empty(t, k.Collect(good).Drain())

	k.CreateTopic(late, 1)
	w.Verify(k)
}

func TestEventsUpToARaisedLimitArrive(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	roomy, plain := k.Topic(1, "max.message.bytes=20000000"), k.Topic(1)
	db.Exec(`SELECT outbox.configure(max_event_bytes => 8388608)`)
	relay, seen := rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), k.Collect(roomy)
	for i, size := range []int{10, 2_000_000, 8388607} {
		db.Exec(`SELECT outbox.enqueue($1, 'k', repeat('x', $2))`, roomy, size)
		require.Len(t, seen.Wait(i + 1)[i].Value, size)
	}
	db.Exec(`SELECT outbox.enqueue($1, 'k', repeat('x', 2000000))`, plain)
	waitParked(t, db, 1)
	require.Len(t, seen.Drain(), 3)
	require.Less(t, relay.PeakRSS(), int64(128<<20))
}
