// Package size proves that large inputs arrive whole, in bounded memory, and logs their times.
package size

import (
	"encoding/binary"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/checker"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

var scale = flag.Int("scale", 1, "20 gives the documented sizes: transactions of 1,000,000 events, a backlog of 10,000,000, 1,000 topics")

const memoryLimit = 128 << 20

// numbered is SQL for the 256-byte payload of the event numbered n. $1 is the topic.
const numbered = `int8send(n) || sha512(int8send(n)) || sha512(int8send(-n)) || sha512(int8send(3 * n)) || substr(sha512(int8send(5 * n)), 9)`

// bulk enqueues the events numbered $2 to $3.
const bulk = `SELECT count(outbox.enqueue($1, n % 1000, ` + numbered + `)) FROM generate_series($2::bigint, $3::bigint) AS n`

// drained waits for the relay to publish all there is, and checks its memory.
func drained(t *testing.T, db *rig.Database, relay *rig.Relay, since time.Time, events int) {
	t.Helper()
	last := db.Int(`SELECT max(id) FROM outbox.events`)
	for at := -1; at < last; {
		rig.Eventually(t, "progress", func() bool {
			before := at
			at = db.Int(`SELECT coalesce(max(last_id), 0) FROM outbox.state`)
			return at > before
		})
	}
	rig.Eventually(t, "the late ones", func() bool { return db.Int(`SELECT count(*) FROM outbox.held_back()`) == 0 })
	t.Logf("%d events in %s, peak memory %d MiB", events, time.Since(since).Round(10*time.Millisecond), relay.PeakRSS()>>20)
	require.Less(t, relay.PeakRSS(), int64(memoryLimit))
	require.NotContains(t, relay.Log(), "cannot publish")
}

// requireOnceInOrder reads the events numbered 1 to n, and returns how many Kafka transactions held them.
func requireOnceInOrder(t *testing.T, k *rig.Kafka, n int, topics ...string) int {
	t.Helper()
	type partition struct {
		topic  string
		number int32
	}
	seen, last, epochs := make([]bool, n+1), map[partition]uint64{}, map[int16]bool{}
	var count, faults int
	consumer, err := checker.Consume(topics, func(r *kgo.Record) {
		if r.Attrs.IsControl() {
			return
		}
		number, where := binary.BigEndian.Uint64(r.Value), partition{r.Topic, r.Partition}
		if seen[number] || number < last[where] {
			faults++
		}
		// With transaction version 2, each transaction has its own epoch.
		seen[number], last[where], epochs[r.ProducerEpoch] = true, number, true
		count++
	}, kgo.SeedBrokers(k.Seeds...))
	require.NoError(t, err)
	require.NoError(t, consumer.CatchUp(t.Context()))
	consumer.Close()
	require.Equal(t, n, count)
	require.Zero(t, faults, "repeated or reordered")
	return len(epochs)
}

func TestOneHugeTransaction(t *testing.T) {
	n := 50_000 * *scale
	t.Run("early, in a backlog", func(t *testing.T) {
		db, k := rig.NewOutbox(t), rig.SharedKafka(t)
		topic := k.Topic(4)
		db.Exec(bulk, topic, 1, n)
		start := time.Now()
		drained(t, db, rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), start, n)
		require.Equal(t, 1, requireOnceInOrder(t, k, n, topic))
	})

	t.Run("late, and holding up nobody while it is open", func(t *testing.T) {
		db, k := rig.NewOutbox(t), rig.SharedKafka(t)
		topic := k.Topic(4)
		w := rig.NewWorkload(t, db, k.Topic(2))
		relay, tx := rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), db.Begin()
		stop := w.Start(1)
		_, err := tx.Exec(t.Context(), bulk, topic, 1, n)
		require.NoError(t, err)
		stop()
		w.Commit("after its last id", 1)
		w.Verify(k)

		require.NoError(t, tx.Commit(t.Context()))
		drained(t, db, relay, time.Now(), n)
		require.Equal(t, 1, requireOnceInOrder(t, k, n, topic))
	})

	t.Run("parked and released", func(t *testing.T) {
		db, k := rig.NewOutbox(t), rig.SharedKafka(t)
		topic := k.TopicName()
		db.Exec(`SELECT count(outbox.enqueue($1, n, `+numbered+`)) FROM generate_series(1, $2::bigint) AS n`, topic, n)
		relay := rig.StartRelay(t, rig.Env(db.URL, k.Seeds))
		relay.WaitLog("parked a transaction")
		k.CreateTopic(topic, 4)
		start := time.Now()
		relay.WaitLog("released parked transactions")
		drained(t, db, relay, start, n)
		require.Equal(t, 1, requireOnceInOrder(t, k, n, topic))
	})
}

func TestALongBacklog(t *testing.T) {
	n := 50_000 * *scale
	if *scale > 1 {
		n *= 10
	}
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic := k.Topic(4)
	for first := 1; first <= n; first += 250 {
		db.Exec(bulk, topic, first, first+249)
	}
	start := time.Now()
	drained(t, db, rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), start, n)
	requireOnceInOrder(t, k, n, topic)
}

func TestPayloadsFromEmptyToTheLimit(t *testing.T) {
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic := k.Topic(1)
	db.Exec(`CREATE TABLE noise AS SELECT string_agg(sha512(int8send(n)), '') AS bytes FROM generate_series(1, 17000) AS n`)
	// Small events first, so that the relay has raised its row limit when the large ones come.
	sizes := make([]int, 20_000)
	for size := 1; size < 1048000; size *= 3 {
		sizes = append(sizes, size)
	}
	for range 150 {
		sizes = append(sizes, 1048000)
	}
	db.Exec(`SELECT count(outbox.enqueue($1, NULL, CASE size WHEN 0 THEN '' ELSE (SELECT substr(bytes, 1, size) FROM noise) END))
		FROM unnest($2::integer[]) AS size`, topic, sizes)
	start := time.Now()
	drained(t, db, rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), start, len(sizes))

	noise, records := rig.Value[[]byte](db, `SELECT bytes FROM noise`), k.Collect(topic).Drain()
	require.Len(t, records, len(sizes))
	for i, size := range sizes {
		require.Equal(t, noise[:size], records[i].Value)
	}
}

func TestManyTopics(t *testing.T) {
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topics := make([]string, 50**scale)
	for i := range topics {
		topics[i] = k.Topic(1)
	}
	n := 100 * len(topics)
	for first := 1; first <= n; first += len(topics) {
		db.Exec(fmt.Sprintf(`SELECT count(outbox.enqueue(($1::text[])[1 + n %% %d], n, %s))
			FROM generate_series($2::bigint, $3::bigint) AS n`, len(topics), numbered), topics, first, first+len(topics)-1)
	}
	start := time.Now()
	drained(t, db, rig.StartRelay(t, rig.Env(db.URL, k.Seeds)), start, n)
	requireOnceInOrder(t, k, n, topics...)
}
