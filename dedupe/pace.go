package dedupe

import (
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	firstBackoff = 50 * time.Millisecond
	// batchTime is when a batch stops taking records, so that slow handlers
	// hold neither locks nor a rebalance for long.
	batchTime = 500 * time.Millisecond
	// contentionHold is how long batches stay small after a lock conflict.
	contentionHold = 2 * time.Second
	noSuspect      = -1
)

// backoff doubles with each attempt, less up to half at random.
func backoff(attempt int, limit time.Duration) time.Duration {
	d := min(firstBackoff<<min(attempt-1, 30), limit)
	return d - rand.N(d/2)
}

// pace chooses a partition's batches: as large as work, and a record that
// failed alone.
type pace struct {
	most, limit int
	suspect     int64 // the offset of the record that must run alone
	holdUntil   time.Time
}

func newPace(most int) pace { return pace{most: most, limit: most, suspect: noSuspect} }

// next returns the batch at the head of queued, with the markers that follow it.
func (p *pace) next(queued []*kgo.Record) []*kgo.Record {
	room, taken := p.limit, 0
	for i, rec := range queued {
		if rec.Attrs.IsControl() {
			continue
		}
		if taken == room || rec.Offset == p.suspect && taken > 0 {
			return queued[:i]
		}
		if taken++; rec.Offset == p.suspect {
			room = 1
		}
	}
	return queued
}

// succeeded notes that a batch of n records committed.
func (p *pace) succeeded(n int, took time.Duration, now time.Time) {
	switch {
	case took >= batchTime:
		p.limit = max(1, min(n, p.limit))
	case n >= p.limit && took < batchTime/2 && !now.Before(p.holdUntil):
		p.limit = min(2*p.limit, p.most)
	}
}

// blamed notes that the record at offset failed after n others. Batches grow
// again from n, so that frequent failures waste no more work than succeeds.
func (p *pace) blamed(offset int64, n int) {
	p.suspect, p.limit = offset, max(1, n)
}

// shrink notes that a batch of n records failed as a whole.
func (p *pace) shrink(n int) { p.limit = max(1, n/4) }

// contended notes that a batch of n records ran into another's locks.
func (p *pace) contended(n int, now time.Time) {
	p.shrink(n)
	p.holdUntil = now.Add(contentionHold)
}

func countData(records []*kgo.Record) (n int) {
	for _, rec := range records {
		if !rec.Attrs.IsControl() {
			n++
		}
	}
	return n
}
