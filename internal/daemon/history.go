package daemon

import (
	"sync"
	"time"

	"github.com/outboxrelay/outbox-relay/relay"
)

const (
	bucketSeconds = 2
	buckets       = 150
)

// history keeps the last five minutes of one database for the charts. It has no timer, so it costs an idle relay nothing.
type history struct {
	mu   sync.Mutex
	ring [buckets + 1]bucket // and the one that is filling
}

type bucket struct {
	number          int64 // Unix time, in buckets
	events, commits int64
	committing      time.Duration
	worstLag        time.Duration
	backlog         int64
	sampled         bool // someone looked at the backlog
}

func (h *history) at(now time.Time) *bucket {
	number := now.Unix() / bucketSeconds
	b := &h.ring[number%int64(len(h.ring))]
	if b.number != number {
		*b = bucket{number: number}
	}
	return b
}

func (h *history) addCommit(now time.Time, commit relay.Commit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.at(now).add(bucket{events: int64(commit.Events), commits: 1, committing: commit.Duration, worstLag: commit.Lag})
}

func (h *history) setBacklog(now time.Time, backlog int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	b := h.at(now)
	b.backlog, b.sampled = backlog, true
}

func (b *bucket) add(other bucket) {
	b.events += other.events
	b.commits += other.commits
	b.committing += other.committing
	b.worstLag = max(b.worstLag, other.worstLag)
	b.backlog += other.backlog
	b.sampled = b.sampled || other.sampled
}

// A Point is one step of the charts. What was not measured is nil.
type Point struct {
	Time            int64    `json:"time"` // Unix seconds
	EventsPerSecond float64  `json:"rate"`
	Backlog         *int64   `json:"backlog"`
	WorstLag        *float64 `json:"lag"`    // seconds
	MeanCommit      *float64 `json:"commit"` // seconds
}

// points sums the finished buckets of several histories, oldest first.
func points(now time.Time, histories []*history) []Point {
	first := now.Unix()/bucketSeconds - buckets
	var sums [buckets]bucket
	for _, h := range histories {
		h.mu.Lock()
		for _, b := range h.ring {
			if i := b.number - first; i >= 0 && i < buckets {
				sums[i].add(b)
			}
		}
		h.mu.Unlock()
	}
	all := make([]Point, buckets)
	for i, sum := range sums {
		all[i] = Point{Time: (first + int64(i) + 1) * bucketSeconds, EventsPerSecond: float64(sum.events) / bucketSeconds}
		if sum.sampled {
			all[i].Backlog = new(sum.backlog)
		}
		if sum.commits > 0 {
			all[i].WorstLag, all[i].MeanCommit = new(sum.worstLag.Seconds()), new(sum.committing.Seconds()/float64(sum.commits))
		}
	}
	return all
}

// History returns the last five minutes of one database, or of all together if name is empty.
func (d *Daemon) History(name string) []Point {
	var histories []*history
	for _, o := range d.outboxes {
		if name == "" || o.name == name {
			histories = append(histories, &o.history)
		}
	}
	return points(time.Now(), histories)
}
