package kafka

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/endtxn"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// silenceLimit is how long a transaction may go without an answer from Kafka.
const silenceLimit = 10 * time.Second

// watch follows a session's transactions from the client's goroutines: their records' fates, and their time.
type watch struct {
	endtxn.Watch
	lastAnswer atomic.Int64 // when Kafka last took a batch, or its throttling ends, in Unix nanoseconds
	batches    atomic.Int64 // that Kafka has taken since the session last looked

	mu       sync.Mutex
	timer    *time.Timer
	cause    error
	rejected map[string]rejection // by topic
}

// rejection sums up a topic's failed records. One refused record fails all that wait for its partition.
type rejection struct {
	kinds   refusalKind
	bytes   int64
	keyless bool
}

func (w *watch) reject(r *kgo.Record, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cause == nil {
		w.cause = err
	}
	if w.rejected == nil {
		w.rejected = map[string]rejection{}
	}
	sum := w.rejected[r.Topic]
	sum.kinds |= kindOf(err)
	sum.bytes += int64(batchSize(r))
	sum.keyless = sum.keyless || r.Key == nil
	w.rejected[r.Topic] = sum
}

// outcome hands each rejection out once.
func (w *watch) outcome() (rejected map[string]rejection, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	rejected, w.rejected = w.rejected, nil
	return rejected, w.cause
}

// start calls giveUp shortly before the transaction times out, or once Kafka has gone silent.
func (w *watch) start(timeout time.Duration, giveUp func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	began, tick := time.Now(), min(timeout/10, time.Second)
	var timer *time.Timer
	timer = time.AfterFunc(tick, func() {
		w.mu.Lock()
		age := time.Since(began)
		silence := min(age, time.Since(time.Unix(0, w.lastAnswer.Load())))
		var cause error
		switch late := age >= timeout-tick; {
		case w.timer != timer:
		case late && silence < timeout/3:
			cause = engine.ErrTooSlow
		case late || silence >= silenceLimit:
			cause = errSilent
		default:
			timer.Reset(tick)
		}
		if w.cause == nil {
			w.cause = cause
		}
		w.mu.Unlock()
		if cause != nil {
			giveUp()
		}
	})
	w.timer = timer
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// OnProduceBatchWritten implements [kgo.HookProduceBatchWritten].
func (w *watch) OnProduceBatchWritten(kgo.BrokerMetadata, string, int32, kgo.ProduceBatchMetrics) {
	w.batches.Add(1)
	w.answered(0)
}

// OnBrokerThrottle implements [kgo.HookBrokerThrottle]. A quota makes a transaction slow; it is no outage.
func (w *watch) OnBrokerThrottle(_ kgo.BrokerMetadata, delay time.Duration, _ bool) {
	w.answered(delay)
}

func (w *watch) answered(quietFor time.Duration) {
	w.lastAnswer.Store(max(w.lastAnswer.Load(), time.Now().Add(quietFor).UnixNano()))
}
