package daemon_test

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/daemon"
)

var shardCount = flag.Int("databases", 6, "how many databases the tests of sharing use")

func (d process) led() (count int) {
	for _, leader := range d.metric("leader") {
		count += int(leader)
	}
	return count
}

func TestDaemonsShareDatabasesOut(t *testing.T) {
	t.Parallel()
	k := rig.SharedKafka(t)
	var urls []string
	var workloads []*rig.Workload
	for range *shardCount {
		db := rig.NewOutbox(t)
		urls, workloads = append(urls, db.URL), append(workloads, rig.NewWorkload(t, db, k.Topic(1)))
	}
	write := func() {
		for _, w := range workloads {
			w.Run(1, 10)
		}
	}
	// One name for all: the shards then share a checkpoint topic and its ACLs.
	env := rig.Env(strings.Join(urls, ","), k.Seeds, "RELAY_NAME="+rig.Name("shards"))
	first := startDaemon(t, append(env, "RELAY_INSTANCE=first"))
	rig.Eventually(t, "one daemon to lead all", func() bool { return first.led() == *shardCount })
	write()

	name, share := fairRival("first", workloads)
	second := startDaemon(t, append(env, "RELAY_INSTANCE="+name))
	write()
	rig.Eventually(t, "each daemon to lead its share", func() bool { return second.led() == share && first.led() == *shardCount-share })
	write()
	t.Logf("%d databases, shared %d to %d; peak memory %d MB and %d MB", *shardCount, *shardCount-share, share, first.PeakRSS()>>20, second.PeakRSS()>>20)

	first.Kill()
	write()
	for _, w := range workloads {
		w.Verify(k)
	}
	require.Equal(t, *shardCount, second.led())
	require.Zero(t, second.Stop())
}

func TestDatabasesThatDrainAtOnceShareMemory(t *testing.T) {
	t.Parallel()
	const events = 40_000
	k := rig.SharedKafka(t)
	topic := k.Topic(4)
	var urls []string
	var databases []*rig.Database
	for range *shardCount {
		db := rig.NewOutbox(t)
		db.Exec(fmt.Sprintf(`DO $$ BEGIN FOR n IN 1 .. %d LOOP
			PERFORM outbox.enqueue('%s', key, repeat(md5(random()::text), 8)) FROM generate_series(1, 10) AS key; COMMIT;
			END LOOP; END $$`, events/10, topic))
		urls, databases = append(urls, db.URL), append(databases, db)
	}
	d := startDaemon(t, rig.Env(strings.Join(urls, ","), k.Seeds))
	for _, db := range databases {
		rig.Eventually(t, "the drain", func() bool { return db.Int(`SELECT last_relayed_id FROM outbox.status`) == events })
	}
	t.Logf("%d databases: peak memory %d MB", *shardCount, d.PeakRSS()>>20)
	require.Less(t, d.PeakRSS(), int64(200+4**shardCount)<<20)
}

// fairRival finds an instance name that outranks rival for half of the databases, whose names are random.
func fairRival(rival string, workloads []*rig.Workload) (name string, share int) {
	for i := 0; share != len(workloads)/2; i++ {
		name, share = fmt.Sprint("second-", i), 0
		for _, w := range workloads {
			if address := w.DB.Addr() + "/" + w.DB.Name; daemon.Priority(name, address) > daemon.Priority(rival, address) {
				share++
			}
		}
	}
	return name, share
}

func TestSickDatabasesHoldNoOtherUp(t *testing.T) {
	t.Parallel()
	k := rig.SharedKafka(t)
	topic := k.Topic(1)
	healthy, silent, unmigrated := rig.NewOutbox(t), rig.NewOutbox(t), rig.NewDatabase(t)
	link := rig.StartProxy(t, silent.Addr())
	d := startDaemon(t, rig.Env(strings.Join([]string{unmigrated.URL, silent.Via(link.Addr()), healthy.URL}, "\n"), k.Seeds))
	records := k.Collect(topic)
	d.WaitLog("relay migrate")
	d.waitMetric("ready", silent.Name, 1)

	link.BlackHole()
	enqueue(silent, topic, "silent")
	enqueue(healthy, topic, "healthy")
	require.Equal(t, []string{"healthy"}, rig.Values(records.Wait(1)))
	d.waitMetric("database_up", silent.Name, 0)
	d.waitMetric("faulted", unmigrated.Name, 1)
	d.waitMetric("backlog_events", healthy.Name, 0)
	require.NotContains(t, d.metric("backlog_events"), silent.Name, "an unknown backlog is not zero")
	d.waitReadiness(http.StatusOK)

	link.Heal()
	link.Cut()
	enqueue(unmigrated.Migrate(), topic, "migrated")
	require.ElementsMatch(t, []string{"healthy", "silent", "migrated"}, rig.Values(records.Wait(3)))
	d.waitMetric("faulted", unmigrated.Name, 0)
	require.Equal(t, 1, strings.Count(d.Log(), "needs attention"), "one line for one cause")

	link.BlackHole()
	require.Zero(t, d.Stop(), "a silent database does not hold a stop up either")
}
