package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
)

// debeziumStore is Debezium's documented table with a text payload, which costs it
// less than jsonb and keeps the bytes, and with a column for the second header.
var debeziumStore = &store{
	install: func(ctx context.Context, db *database) error {
		if err := db.exec(ctx, debezium.CreateTable+"; ALTER TABLE outbox ALTER payload TYPE text, ADD created_at text"); err != nil {
			return err
		}
		// No connector reads this slot. Each reads a copy, which starts just before the backlog.
		return debezium.Connector{Name: db.name, DatabaseURL: db.url.String()}.Prepare(ctx)
	},
	insert: "INSERT INTO outbox SELECT gen_random_uuid(), {topic}, {key}, 'OrderPaid', {payload}, now()::text",
}

var (
	debeziumAtLeastOnce = debeziumSide(debeziumName)
	debeziumExactlyOnce = debeziumSide(debeziumEOSName)
)

// heapSetting is the one setting of a tuning that is the worker's, not the connector's.
const heapSetting = "heap.mb"

type workerKind struct {
	exactlyOnce bool
	heapMB      int
}

func kindOf(sideName string, t tuning) workerKind {
	return workerKind{sideName == debeziumEOSName, t.number(heapSetting)}
}

func debeziumSide(name string) *side {
	return &side{name: name, store: debeziumStore, start: func(ctx context.Context, j job) (*publisher, error) {
		return startConnector(ctx, j.lab.workers[kindOf(name, j.tuning)], j)
	}}
}

// prewarmWAL brings what a slot has yet to decode into the page cache, as the other sides' tables are in shared buffers.
const prewarmWAL = `SELECT sum(length(pg_read_binary_file('pg_wal/' || name))) FROM pg_ls_waldir(), pg_replication_slots
	WHERE slot_name = $1 AND name BETWEEN pg_walfile_name(restart_lsn) AND pg_walfile_name(pg_current_wal_lsn())`

func startConnector(ctx context.Context, worker *debezium.Worker, j job) (*publisher, error) {
	connector := debezium.Connector{Name: uniqueName(), DatabaseURL: j.db.urlFrom(j.site), Settings: j.tuning.with(tuning{
		"transforms.outbox.route.topic.replacement":           "${routedByValue}",
		"transforms.outbox.table.fields.additional.placement": "created_at:header:outbox-created-at",
	})}
	delete(connector.Settings, heapSetting)
	if !slices.Equal(j.site.sideSeeds, j.lab.home.seeds) {
		// The warm worker stays where it is, and its connector talks to the site.
		for _, client := range []string{"producer", "consumer", "admin"} {
			connector.Settings[client+".override.bootstrap.servers"] = strings.Join(j.site.sideSeeds, ",")
		}
	}
	if err := j.db.exec(ctx, "SELECT pg_copy_logical_replication_slot($1, $2)", j.db.name, connector.Name); err != nil {
		return nil, err
	}
	if err := j.db.exec(ctx, prewarmWAL, connector.Name); err != nil {
		return nil, err
	}
	stop := func() {
		cleanUp(ctx, "stop the connector", func(ctx context.Context) error {
			if worker.Running() {
				if err := worker.Stop(ctx, connector); err != nil {
					return err
				}
			}
			return j.db.exec(ctx, "SELECT pg_drop_replication_slot($1)", connector.Name)
		})
	}
	if err := worker.Start(ctx, connector); err != nil {
		stop()
		return nil, err
	}
	failure := func(ctx context.Context) error {
		if !worker.Running() {
			text := worker.Log()
			return errors.New("the worker exited: " + text[max(0, len(text)-300):])
		}
		return worker.Failure(ctx, connector)
	}
	return &publisher{worker.Pid(), j.db, failure, stop}, nil
}

// warm makes sure that a side which runs in a JVM has one, with its hot paths
// compiled. It comes before the side's slot is made, to keep its WAL out of that.
func (l *lab) warm(ctx context.Context, s *side, t tuning) error {
	kind := kindOf(s.name, t)
	if s.store != debeziumStore || l.workers[kind] != nil && l.workers[kind].Running() {
		return nil
	}
	l.closeWorker(kind)
	log.Printf("starting and warming a worker for %s", s.name)
	worker, err := debezium.StartWorker(ctx, debezium.WorkerOptions{
		Brokers: l.home.seeds, ExactlyOnce: kind.exactlyOnce, HeapMB: kind.heapMB, Production: true,
	})
	if err != nil {
		return err
	}
	l.workers[kind] = worker
	if l.quick {
		return nil
	}
	if kind.heapMB == 0 {
		t = l.settings.of(s, smallEvents.profile)
	}
	err = l.withBacklog(ctx, l.home, s.store, smallEvents, smallEvents.backlogOf(s), func(b *backlog) error {
		return repeat(3, func() error {
			_, err := l.drain(ctx, b, s, t)
			return err
		})
	})
	if err == nil && kind.heapMB == 0 {
		err = l.warmLive(ctx, l.home, s)
	}
	if err != nil {
		l.closeWorker(kind)
		return fmt.Errorf("warm the worker: %w", err)
	}
	return nil
}

func (l *lab) closeWorker(kind workerKind) {
	if worker := l.workers[kind]; worker != nil {
		worker.Close()
		l.home.deleteTopics(context.Background(), worker.Group+"-configs", worker.Group+"-offsets", worker.Group+"-status")
		delete(l.workers, kind)
	}
}

// measureLeanDebezium takes Debezium's memory at the smallest heap that the sweep found to keep its rate.
func (l *lab) measureLeanDebezium(ctx context.Context) error {
	return l.eachSide([]*side{debeziumAtLeastOnce}, func(s *side) error {
		return l.drainLean(ctx, l.settings.of(s, leanProfile), l.runs, func(d drained) {
			l.record(smallEvents.name, eventsPerSecond, s.name, d.rate)
			l.record(smallEvents.name, peakMemory, s.name, d.peakMB)
		})
	})
}

func (l *lab) drainLean(ctx context.Context, t tuning, runs int, note func(drained)) error {
	s := debeziumAtLeastOnce
	if err := l.warm(ctx, s, t); err != nil {
		return err
	}
	defer l.closeWorker(kindOf(s.name, t))
	return l.withBacklog(ctx, l.home, s.store, smallEvents, smallEvents.backlogOf(s), func(b *backlog) error {
		return repeat(runs, func() error {
			d, err := l.drain(ctx, b, s, t)
			if err == nil {
				note(d)
			}
			return err
		})
	})
}
