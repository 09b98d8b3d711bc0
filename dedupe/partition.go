package dedupe

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"
)

// milestone says that a partition ended at offset end, at or after a moment.
// Reaching it proves that all that Kafka held at that moment is consumed,
// whatever the producers' clocks say.
type milestone struct {
	end int64
	at  time.Time
}

// partition runs the batches of one partition that the member owns.
type partition struct {
	topicPartition
	session *session
	id      int64       // of its row in inbox.offsets
	owner   pgtype.UUID // the fence
	queue   *queue
	cancel  context.CancelFunc
	stopped chan struct{}

	next      atomic.Int64 // the committed offset
	mirrored  atomic.Int64 // the offset last copied to Kafka
	milestone atomic.Pointer[milestone]

	// The rest belongs to the goroutine of run.
	leaderEpoch int32
	pace        pace
	failures    int
	failed      *batch     // the last batch, until Postgres says whether it committed
	condemned   *condemned // the record that the next batch makes a dead letter
}

type condemned struct {
	offset int64
	cause  error
}

func newPartition(s *session, tp topicPartition) *partition {
	p := &partition{topicPartition: tp, session: s, pace: newPace(s.BatchSize), stopped: make(chan struct{})}
	p.mirrored.Store(-1)
	p.queue = newQueue(func(paused bool) {
		if paused {
			s.client.PauseFetchPartitions(tp.asSet())
		} else {
			s.client.ResumeFetchPartitions(tp.asSet())
		}
	})
	return p
}

func (p *partition) start() {
	// A pause outlasts the assignment in which it was made.
	p.session.client.ResumeFetchPartitions(p.asSet())
	var stop context.Context
	stop, p.cancel = context.WithCancel(p.session.ctx)
	go func() {
		defer close(p.stopped)
		p.run(stop)
	}()
}

func (p *partition) run(stop context.Context) {
	ctx, cancel := outlive(stop)
	defer cancel()
	for p.await(stop) {
		pause, err := p.step(ctx, stop)
		if err != nil {
			p.session.end(fmt.Errorf("%v: %w", p.topicPartition, err))
			return
		}
		if pause {
			sleep(stop, backoff(p.failures, p.session.MaxBackoff))
		}
	}
}

// await waits for records, or for the time to record that there were none.
func (p *partition) await(stop context.Context) bool {
	for p.failed == nil && len(p.queue.peek()) == 0 {
		select {
		case <-p.queue.arrived:
		case <-time.After(p.session.prunePeriod()):
			return true
		case <-stop.Done():
			return false
		}
	}
	return stop.Err() == nil
}

// step settles the last batch or runs the next, and says whether to back off.
// An error ends the session.
func (p *partition) step(ctx, stop context.Context) (pause bool, _ error) {
	select {
	case p.session.slots <- struct{}{}:
		defer func() { <-p.session.slots }()
	case <-stop.Done():
		return false, nil
	}
	b := p.failed
	var err error
	if b != nil {
		err = withTimeout(ctx, p.settle)
	} else {
		b = &batch{partition: p, records: p.pace.next(p.queue.peek())}
		if err = b.run(ctx, stop); err == nil {
			p.advance(b)
		} else {
			p.failed = b
		}
		if err != nil && !errors.Is(err, errFenced) && ctx.Err() == nil && (b.culprit != nil || b.refused(err)) {
			return p.judge(b, err), nil
		}
	}
	switch {
	case err == nil, ctx.Err() != nil:
		return false, nil
	case errors.Is(err, errFenced):
		return false, err
	}
	p.failures++
	p.session.fail("cannot use the database", Failure{Err: err, Attempt: p.failures})
	return true, nil
}

// settle learns the fate of the batch that failed: its commit may have
// happened, or still be on its way.
func (p *partition) settle(ctx context.Context) error {
	var stored pgtype.Int8
	if err := p.session.pool.QueryRow(ctx, `SELECT inbox.settle_batch($1, $2)`, p.id, p.owner).Scan(&stored); err != nil {
		return err
	}
	switch {
	case stored.Valid && stored.Int64 == p.next.Load():
	case stored.Valid && p.failed.finished && stored.Int64 == p.failed.counts.NextOffset:
		p.advance(p.failed)
	default:
		return errFenced
	}
	p.failed = nil
	return nil
}

// judge decides what follows a batch that a record or the database refused,
// and says whether to back off. Only a record that fails alone is condemned or
// made to wait: in company, the batch's size or locks may have been the cause.
func (p *partition) judge(b *batch, err error) (pause bool) {
	size := countData(b.records)
	failure := Failure{Err: err, Record: b.culprit, Attempt: p.failures + 1}
	switch {
	case size > 1 && isContention(err):
		p.pace.contended(size, time.Now())
		return false
	case size > 1 && b.culprit == nil:
		p.pace.shrink(size)
		return false
	case size > 1:
		p.pace.blamed(b.culprit.Offset, countData(b.records[:b.reached]))
		if !isA[permanentError](err) {
			p.session.fail("a record failed, and will be retried", failure)
		}
		return false
	}

	failure.Record = firstData(b.records)
	if failure.Record != nil {
		p.pace.suspect = failure.Record.Offset
	}
	if isA[permanentError](err) {
		p.condemned = &condemned{b.culprit.Offset, err}
		p.session.fail("a record failed for good, and becomes a dead letter", failure)
		return false
	}
	p.failures++
	p.session.fail("a record failed, and will be retried", failure)
	return true
}

// advance takes note of a batch that committed.
func (p *partition) advance(b *batch) {
	p.pace.succeeded(countData(b.records[:b.reached]), time.Since(b.began), time.Now())
	p.next.Store(b.counts.NextOffset)
	p.leaderEpoch = b.leaderEpoch
	p.failures = 0
	if b.passed != nil {
		p.milestone.Store(nil)
	}
	p.queue.drop(b.reached)
	if b.reached > 0 {
		p.session.committed(b.counts)
	}
}

func firstData(records []*kgo.Record) *kgo.Record {
	for _, rec := range records {
		if !rec.Attrs.IsControl() {
			return rec
		}
	}
	return nil
}
