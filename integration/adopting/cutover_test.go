package adopting_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/writing"
)

// application writes numbered events, each writer to a key of its own, and knows only Debezium's table.
type application struct {
	written [4]atomic.Int64
	stopped atomic.Bool
	writers errgroup.Group
}

func startApplication(t *testing.T, db *rig.Database, route string) *application {
	app := &application{}
	t.Cleanup(func() { app.stopped.Store(true) })
	for key := range app.written {
		app.writers.Go(func() error {
			for n := int64(0); !app.stopped.Load(); n += 2 {
				// The pause keeps a transaction open at almost any moment.
				_, err := db.Pool.Exec(t.Context(), fmt.Sprintf(`
					INSERT INTO outbox VALUES (gen_random_uuid(), '%[1]s', '%[2]d', 'Counted', '%[3]d');
					SELECT pg_sleep(0.02);
					INSERT INTO outbox VALUES (gen_random_uuid(), '%[1]s', '%[2]d', 'Counted', '%[4]d');
					DELETE FROM outbox WHERE aggregateid = '%[2]d'`, route, key, n, n+1))
				if err != nil {
					return err
				}
				app.written[key].Store(n + 2)
			}
			return nil
		})
	}
	return app
}

func (app *application) awaitProgress(t *testing.T) {
	for key := range app.written {
		start := app.written[key].Load()
		rig.Eventually(t, "more writes", func() bool { return app.written[key].Load() > start+4 })
	}
}

// cutOverAndBack follows docs/debezium.md, and runs its snippets.
func (s site) cutOverAndBack(t *testing.T, allTables bool) {
	db, kafka := rig.DatabaseOn(t, s.postgres.URL("postgres")), rig.SharedKafka(t)
	route, marker := kafka.TopicName(), kafka.TopicName()
	topic, markerTopic := "outbox.event."+route, "outbox.event."+marker
	kafka.CreateTopic(topic, 3)
	kafka.CreateTopic(markerTopic, 1)

	steps, err := writing.Snippets("../../docs/debezium.md")
	require.NoError(t, err)
	require.Len(t, steps, 5)
	pause, cut, resume, undo := steps[1].Code, strings.ReplaceAll(steps[2].Code, "'cutover'", "'"+marker+"'"), steps[3].Code, steps[4].Code
	follow := func(commands string) {
		for line := range strings.Lines(commands) {
			succeed(t, db, strings.Fields(line)[1:]...)
		}
	}
	db.Exec(debezium.CreateTable)
	if allTables {
		db.Exec("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
		cut = strings.Replace(cut, "'public.outbox'", "'public.outbox', mute_publication => true", 1)
	} else {
		db.Exec("CREATE PUBLICATION dbz_publication FOR TABLE outbox")
	}
	connector := debezium.Connector{Name: db.Name, DatabaseURL: db.URL, Settings: map[string]string{
		"publication.name": "dbz_publication",
		"poll.interval.ms": "500", // Debezium's default, at which it lags behind the relay
	}}
	require.NoError(t, s.worker.Start(t.Context(), connector))
	app, records := startApplication(t, db, route), kafka.Collect(topic)
	records.Wait(1)

	follow(pause)
	rig.StartRelay(t, rig.Env(db.URL, kafka.Seeds))
	rig.Eventually(t, "the table's lock", func() bool {
		_, err := db.Pool.Exec(t.Context(), cut)
		if err != nil {
			require.ErrorContains(t, err, "lock timeout")
		}
		return err == nil
	})
	kafka.Collect(markerTopic).Wait(1)
	require.NoError(t, s.worker.Stop(t.Context(), connector))
	follow(resume)
	app.awaitProgress(t)

	follow(undo)
	app.awaitProgress(t)
	rig.Eventually(t, "the relay to finish", func() bool { return db.Int("SELECT count(*) FROM outbox.pending") == 0 })
	require.NoError(t, s.worker.Start(t.Context(), connector))
	app.awaitProgress(t)
	app.stopped.Store(true)
	require.NoError(t, app.writers.Wait(), "no write failed")

	var total int
	for key := range app.written {
		total += int(app.written[key].Load())
	}
	records.Wait(total)
	require.NoError(t, s.worker.Stop(t.Context(), connector))
	next, ways := map[string]int{}, map[string][]bool{}
	for _, record := range records.Drain() {
		key := string(record.Key)
		require.Equal(t, strconv.Itoa(next[key]), string(record.Value), "key %s: lost, repeated or reordered", key)
		next[key]++
		ways[key] = slices.Compact(append(ways[key], isOurs(record)))
	}
	for key := range app.written {
		require.EqualValues(t, app.written[key].Load(), next[strconv.Itoa(key)])
		require.Equal(t, []bool{false, true, false}, ways[strconv.Itoa(key)], "through Debezium, the relay and Debezium again")
	}
	t.Logf("%d events", total)
}
