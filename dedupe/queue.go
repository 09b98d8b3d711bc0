package dedupe

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// queueBytes is how much a partition buffers before its fetches pause.
	queueBytes = 2 << 20
	// recordOverhead is about what a record costs in memory besides its bytes.
	recordOverhead = 256
	headerOverhead = 40
)

// queue holds a partition's fetched records until they commit. It never blocks
// the poll loop: it pauses the partition instead.
type queue struct {
	setPaused func(bool)
	arrived   chan struct{}

	mu      sync.Mutex
	records []*kgo.Record
	bytes   int
	paused  bool
}

func newQueue(setPaused func(bool)) *queue {
	return &queue{setPaused: setPaused, arrived: make(chan struct{}, 1)}
}

func (q *queue) push(records []*kgo.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.records = append(q.records, records...)
	q.account(sizeOf(records))
	select {
	case q.arrived <- struct{}{}:
	default:
	}
}

// peek returns what is queued, which stays valid until the next drop.
func (q *queue) peek() []*kgo.Record {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.records
}

func (q *queue) drop(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.account(-sizeOf(q.records[:n]))
	clear(q.records[:n])
	q.records = q.records[n:]
}

func (q *queue) account(bytes int) {
	q.bytes += bytes
	if full := q.bytes >= queueBytes; full != q.paused {
		q.paused = full
		q.setPaused(full)
	}
}

func sizeOf(records []*kgo.Record) (bytes int) {
	for _, rec := range records {
		bytes += recordOverhead + len(rec.Key) + len(rec.Value)
		for _, h := range rec.Headers {
			bytes += headerOverhead + len(h.Key) + len(h.Value)
		}
	}
	return bytes
}
