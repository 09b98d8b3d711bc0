package main

import (
	"context"
	"errors"
	"time"
)

// measureParking has the relay meet a backlog for a topic that does not exist, and then creates the topic.
func (l *lab) measureParking(ctx context.Context) error {
	return l.eachSide([]*side{relay}, func(s *side) error {
		var errs []error
		for _, count := range []int{25_000, 100_000} {
			errs = append(errs, l.withBacklogFor(ctx, l.home, []string{uniqueName()}, s.store, smallEvents, count, func(b *backlog) error {
				return repeat(l.runs, func() error { return l.parkAndRelease(ctx, b, number(float64(count))+" events") })
			}))
		}
		return errors.Join(errs...)
	})
}

func (l *lab) parkAndRelease(ctx context.Context, b *backlog, name string) error {
	l.flushDisks()
	p, err := relay.start(ctx, job{l, b.site, b.db, nil})
	if err != nil {
		return err
	}
	defer b.site.deleteTopics(ctx, b.topics...)
	defer p.stop()
	began := time.Now()
	if err := awaitParked(ctx, p, b.events); err != nil {
		return err
	}
	parking := time.Since(began)

	if err := b.site.createTopics(ctx, partitions, b.topics...); err != nil {
		return err
	}
	// The relay would find the topic by itself, after a back-off that is not being measured.
	if err := p.db.exec(ctx, "SELECT outbox.retry_parked()"); err != nil {
		return err
	}
	w := &watch{b.site, b.topics, offsets{b.topics[0]: {}}}
	for partition := range int32(partitions) {
		w.from[b.topics[0]][partition] = 0 // the release may have begun
	}
	if err := w.settle(ctx, b.events, p.failure); err != nil {
		return err
	}
	release, err := w.verify(ctx, b.shape.size, b.events)
	if err != nil {
		return err
	}
	peak, err := peakMegabytes(p.pid)
	if err != nil {
		return err
	}
	l.record(name, parkedPerSecond, relayName, float64(b.events)/parking.Seconds())
	l.record(name, releasedPerSecond, relayName, float64(b.events)/release.Seconds())
	l.record(name, peakMemory, relayName, peak)
	return nil
}

// awaitParked waits for the last event, whose id is their number, to be parked.
func awaitParked(ctx context.Context, p *publisher, events int) error {
	pool, err := connect(ctx, p.db.url.String(), 1)
	if err != nil {
		return err
	}
	defer pool.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	return poll(ctx, 10*time.Millisecond, func() (parked bool, err error) {
		err = pool.QueryRow(ctx, "SELECT coalesce(max(id), 0) >= $1 FROM outbox.parked_transactions", events).Scan(&parked)
		return parked, errors.Join(err, p.failure(ctx))
	})
}
