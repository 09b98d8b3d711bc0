package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const (
	stormLength = 12 * time.Second
	// healingTime is how long relays get, after a cause has gone, to act on that.
	healingTime = 30 * time.Second
)

// plan is all that a history depends on.
type plan struct {
	seed   uint64
	bug    plantedBug
	record bool
}

// outcome is how a history went.
type outcome struct {
	breach     breach
	detail     string
	counts     map[kind]int
	transcript strings.Builder
}

// world is one history: the servers, the relays and everyone else.
type world struct {
	plan
	outcome
	ctx   context.Context
	tasks sync.WaitGroup
	began time.Time

	// Drawn from the seed.
	config     engine.Config
	maxLatency time.Duration
	mishapRate float64
	maxWriters int
	bursts     []int // of events that a writer enqueues at once
	refusals   bool
	rewrites   []kind // still to come

	mu            sync.Mutex
	rand          *rand.Rand
	databases     []*database
	kafka         cluster
	transactions  []*transaction
	lastTimestamp int64
	rewritten     kind // the last change of history
	identityLost  bool // a database went back to before it had one, and so cannot know what it lost
	wasTooSlow    bool // some Kafka transaction
	calm          bool
}

// simulate runs one history on a fake clock.
func simulate(t *testing.T, p plan) *outcome {
	w := &world{plan: p, rand: rand.New(rand.NewPCG(p.seed, 0))}
	w.counts = map[kind]int{}
	synctest.Test(t, func(t *testing.T) {
		var cancel context.CancelFunc
		w.ctx, cancel = context.WithCancel(t.Context())
		defer w.tasks.Wait()
		defer cancel()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.setUp()
		w.storm()
		w.drain()
		w.record = false // the relays now end all at once, in no set order
	})
	return &w.outcome
}

func (w *world) setUp() {
	w.began = time.Now()
	w.config = engine.Config{
		AtLeastOnce:        w.chance(0.12),
		Retention:          pick(w, time.Millisecond, time.Second, 3*time.Second),
		TransactionTimeout: usualTimeout,
		MaxParkedEvents:    pick[int64](w, 15, 1000, 1000),
		Batch:              cursor.Limits{Rows: pick(w, 1, 2, 3, 5, 16), Bytes: pick[int64](w, 15, 50, 1000)},
	}
	w.maxLatency = pick(w, 10*time.Millisecond, 40*time.Millisecond)
	w.mishapRate = pick(w, 0.005, 0.02, 0.05)
	w.maxWriters, w.bursts = pick(w, 1, 3, 6), []int{1, 1, 1, 2, 4}
	w.refusals = w.chance(0.6)
	w.kafka = cluster{epochs: map[uuid.UUID]int{}, rules: map[string]rule{}}
	if w.chance(0.06) {
		w.kafka.perEvent, w.bursts = 200*time.Millisecond, []int{1, 1, 1, 6}
	}
	// One server's history changes, never both: what both have lost, nothing can bring back.
	w.rewrites = pick(w, nil, nil, nil, nil, []kind{failover}, []kind{hiddenFailover}, []kind{restore}, []kind{clone},
		[]kind{hiddenFailover, restore, hiddenFailover}, []kind{restore, failover, restore}, []kind{kafkaLoss}, []kind{checkpointDeleted})
	w.logf("%+v, quota %v, rewrites %v", w.config, w.kafka.perEvent, w.rewrites)

	db := newDatabase(pick[uint64](w, 100, 1<<32-50))
	w.databases = []*database{db}
	for _, name := range []string{"a", "b", "c"}[:pick(w, 2, 2, 3)] {
		w.supervise(db, name, pick[int32](w, 0, 0, 0, 1))
	}
}

// pass lets everyone else run for a while. At all other times the caller holds the lock.
func (w *world) pass(d time.Duration) {
	w.mu.Unlock()
	defer w.mu.Lock()
	time.Sleep(d)
}

// storm is the time of writers and faults.
func (w *world) storm() {
	for w.breach == "" && time.Since(w.began) < stormLength {
		w.pass(w.upTo(pick(w, 5*time.Millisecond, 300*time.Millisecond)))
		db := pick(w, w.databases...)
		switch dice := w.rand.IntN(200); {
		case dice < 1:
			w.count(postgresOutage)
			db.downTill = time.Now().Add(w.upTo(4 * time.Second))
		case dice < 2:
			w.count(kafkaOutage)
			w.kafka.downTill = time.Now().Add(w.upTo(4 * time.Second))
		case dice < 5:
			w.rewriteHistory()
		case dice < 9 || db.paused && dice < 30:
			w.operate(db)
		case dice < 26 && w.refusals:
			w.changeRule()
		default:
			w.work(db)
		}
		w.repair(db)
	}
}

// drain ends the faults, and then Kafka's refusals step by step. The relays must follow each step unasked.
func (w *world) drain() {
	w.calm = true
	w.logf("calm")
	for _, db := range w.databases {
		w.setPaused(db, false)
		for _, open := range db.writers {
			w.end(db, open, true)
		}
	}
	// A quota makes the backlog slow, and each transaction that outlasts it costs some timeouts.
	patience := healingTime + 3000*w.kafka.perEvent
	w.eventually(stuck, 2*patience, w.unfinishedWork)
	for _, topic := range topics {
		if r := w.kafka.rules[topic]; r.maxSize > 0 {
			w.kafka.rules[topic] = rule{maxSize: r.maxSize + 3}
		}
	}
	w.logf("limits raised")
	w.eventually(stuck, patience, w.unfinishedWork)

	clear(w.kafka.rules)
	w.logf("refusals ended")
	w.eventually(stuck, patience, w.unfinishedWork)
	if w.kafka.perEvent > 0 {
		// Only sending can show that a quota is wider, so that takes an operator.
		for _, w.kafka.perEvent = range []time.Duration{w.kafka.perEvent * 2 / 5, 0} {
			w.logf("quota %v", w.kafka.perEvent)
			w.eventually(stuck, patience, w.retrying(w.unfinishedWork))
		}
	}
	// An idle relay meets Kafka's loss only with its next empty checkpoint.
	w.eventually(lost, 2*healingTime, w.unpublished)
	w.eventually(unreported, 2*healingTime, w.missingReport)
	w.eventually(stuck, healingTime, unemptiedRing)
}

// eventually waits until complaint has nothing to say about any database.
func (w *world) eventually(otherwise breach, limit time.Duration, complaint func(*database) string) {
	deadline := time.Now().Add(limit)
	for _, db := range w.databases {
		for w.breach == "" {
			what := complaint(db)
			if what == "" {
				break
			}
			if time.Now().After(deadline) {
				w.fail(otherwise, "after %v: %s", limit, what)
			}
			w.pass(w.upTo(500 * time.Millisecond))
			w.repair(db)
		}
	}
}

// retrying has an operator retry now and then, for as long as there is a complaint.
func (w *world) retrying(complaint func(*database) string) func(*database) string {
	var last time.Time
	return func(db *database) string {
		what := complaint(db)
		if what != "" && time.Since(last) > healingTime {
			last = time.Now()
			w.retry(db)
		}
		return what
	}
}

func (w *world) logf(format string, args ...any) {
	if w.record {
		fmt.Fprintf(&w.transcript, "%12.9f %s\n", time.Since(w.began).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) count(k kind) { w.counts[k]++ }

func (w *world) countIf(happened bool, k kind) {
	if happened {
		w.count(k)
	}
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func pick[T any](w *world, from ...T) T { return from[w.rand.IntN(len(from))] }
