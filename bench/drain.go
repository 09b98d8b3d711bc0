package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// shape is a kind of backlog.
type shape struct {
	name     string
	size     int    // bytes of each payload
	together int    // events in a transaction
	profile  string // names the peers' settings for it
	// The backlogs differ so that each side drains for seconds, not minutes.
	fast, debezium, watermill int
}

var (
	smallEvents  = shape{"256 B, 1 per transaction", 256, 1, "256 B", 1_000_000, 200_000, 10_000}
	smallTriples = shape{"256 B, 3 per transaction", 256, 3, "256 B", 900_000, 240_000, 9_000}
	mediumEvents = shape{"4 KB", 4096, 1, "4 KB", 120_000, 60_000, 6_000}
	largeEvents  = shape{"100 KB", 102_400, 1, "100 KB", 5_000, 3_000, 800}
)

func (s shape) backlogOf(reader *side) int {
	switch reader.name {
	case debeziumName, debeziumEOSName:
		return s.debezium
	case watermillName:
		return s.watermill
	}
	return s.fast
}

// backlog is a database of unpublished events, which can be drained many times.
type backlog struct {
	site   *site
	db     *database
	topics []string
	shape  shape
	events int
}

// withBacklog lends use a backlog for one new topic.
func (l *lab) withBacklog(ctx context.Context, at *site, s *store, events shape, count int, use func(*backlog) error) error {
	return at.withTopic(ctx, func(topic string) error {
		return l.withBacklogFor(ctx, at, []string{topic}, s, events, count, use)
	})
}

func (l *lab) withBacklogFor(ctx context.Context, at *site, topics []string, s *store, events shape, count int, use func(*backlog) error) error {
	return l.withDatabase(ctx, s.install, func(db *database) error {
		if err := db.load(ctx, s, topics, events, l.scaled(count)); err != nil {
			return err
		}
		return use(&backlog{at, db, topics, events, l.scaled(count)})
	})
}

type drained struct {
	rate, peakMB float64
	cpu          cpuUsed
}

// drain has a side publish the backlog, with no consumer running, and then checks every event.
func (l *lab) drain(ctx context.Context, b *backlog, s *side, t tuning) (d drained, err error) {
	w, err := b.site.watch(ctx, b.topics...)
	if err != nil {
		return d, err
	}
	l.flushDisks()
	p, err := s.start(ctx, job{l, b.site, b.db, t})
	if err != nil {
		return d, err
	}
	defer p.stop()
	meter, err := meterCPU(ctx, p)
	if err != nil {
		return d, err
	}
	if err := w.settle(ctx, b.events, p.failure); err != nil {
		return d, err
	}
	if d.cpu, err = meter.used(ctx); err != nil {
		return d, err
	}
	if d.peakMB, err = peakMegabytes(p.pid); err != nil {
		return d, err
	}
	took, err := w.verify(ctx, b.shape.size, b.events)
	d.rate = float64(b.events) / took.Seconds()
	return d, err
}

// Debezium comes last, so that its slot has no other side's backlog to decode.
var (
	everySide   = []*side{relay, bare, watermill, debeziumAtLeastOnce, debeziumExactlyOnce}
	exactlyOnce = []*side{relay, bare, debeziumExactlyOnce}
)

func (l *lab) measureDrains(ctx context.Context) error {
	var errs []error
	for _, events := range []shape{smallEvents, smallTriples, mediumEvents, largeEvents} {
		errs = append(errs, l.compareDrains(ctx, l.home, everySide, events))
	}
	return errors.Join(errs...)
}

func (l *lab) compareDrains(ctx context.Context, at *site, sides []*side, events shape) error {
	if !l.wantsCase(events.name) {
		return nil
	}
	var ready []*side
	warmErr := l.eachSide(sides, func(s *side) error {
		err := l.warm(ctx, s, nil)
		if err == nil {
			ready = append(ready, s)
		}
		return err
	})
	backlogs := map[*store]*backlog{}
	var loadThenDrain func(unloaded []*side) error
	loadThenDrain = func(unloaded []*side) error {
		if len(unloaded) == 0 {
			return l.takeTurns(ready, func(s *side) error { return l.recordDrain(ctx, backlogs[s.store], s) })
		}
		s := unloaded[0]
		if backlogs[s.store] != nil {
			return loadThenDrain(unloaded[1:])
		}
		return l.withBacklog(ctx, at, s.store, events, events.backlogOf(s), func(b *backlog) error {
			backlogs[s.store] = b
			return loadThenDrain(unloaded[1:])
		})
	}
	if err := errors.Join(warmErr, loadThenDrain(ready)); err != nil {
		return fmt.Errorf("%s: %w", events.name, err)
	}
	return nil
}

func (l *lab) recordDrain(ctx context.Context, b *backlog, s *side) error {
	d, err := l.drain(ctx, b, s, l.settings.of(s, b.shape.profile))
	if err != nil {
		return err
	}
	l.record(b.shape.name, eventsPerSecond, s.name, d.rate)
	if l.section == "drain" {
		l.record(b.shape.name, cpuPerEvent, s.name, microsecondsEach(d.cpu.total(), b.events))
		l.record(b.shape.name, postgresPerEvent, s.name, microsecondsEach(d.cpu.postgres, b.events))
	}
	// A JVM grows into the heap that it is given, so Debezium's memory has a section of its own.
	if s == relay {
		l.record(b.shape.name, peakMemory, s.name, d.peakMB)
	}
	return nil
}

func microsecondsEach(total time.Duration, events int) float64 {
	return total.Seconds() * 1e6 / float64(events)
}

func (l *lab) measureManyTopics(ctx context.Context) error {
	if !l.wants(relayName) && !l.wants(bareName) {
		return nil
	}
	topics := make([]string, max(l.scaled(1000), 2))
	for i := range topics {
		topics[i] = uniqueName()
	}
	defer l.home.deleteTopics(ctx, topics...)
	if err := l.home.createTopics(ctx, 1, topics...); err != nil {
		return err
	}
	return l.eachSide([]*side{relay, bare}, func(s *side) error {
		var errs []error
		for _, count := range []int{70_000, 280_000} {
			events := smallTriples
			events.name = number(float64(count)) + " events"
			errs = append(errs, l.withBacklogFor(ctx, l.home, topics, s.store, events, count, func(b *backlog) error {
				return repeat(l.runs, func() error { return l.recordDrain(ctx, b, s) })
			}))
		}
		return errors.Join(errs...)
	})
}
