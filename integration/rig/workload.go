package rig

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/checker"
)

// Workload writes events and checks what became of them.
type Workload struct {
	*checker.Workload
	// DB takes the writes and holds the truth. Change it after a failover.
	DB *Database

	t       testing.TB
	writers atomic.Uint64
}

// NewWorkload prepares a migrated database for writing to the topics.
func NewWorkload(t testing.TB, db *Database, topics ...string) *Workload {
	t.Helper()
	workload, err := checker.NewWorkload(t.Context(), db.Pool, topics...)
	require.NoError(t, err)
	return &Workload{Workload: workload, DB: db, t: t}
}

// Commit writes one transaction of events for key, to the given topics or else
// the workload's.
func (w *Workload) Commit(key string, events int, topics ...string) {
	w.t.Helper()
	w.WriteIn(w.DB.Pool, key, events, topics...)
}

// WriteIn is Commit within the caller's transaction.
func (w *Workload) WriteIn(tx checker.Querier, key string, events int, topics ...string) {
	w.t.Helper()
	_, err := w.Write(w.t.Context(), tx, key, events, topics...)
	require.NoError(w.t, err)
}

func (w *Workload) random() *rand.Rand { return rand.New(rand.NewPCG(w.writers.Add(1), 0)) }

// Run has concurrent writers commit that many random transactions in all, among
// others that roll back.
func (w *Workload) Run(writers, transactions int) {
	w.t.Helper()
	var claimed atomic.Int64
	group, ctx := errgroup.WithContext(w.t.Context())
	for range writers {
		random := w.random()
		group.Go(func() (err error) {
			for err == nil && claimed.Add(1) <= int64(transactions) {
				for events := 0; events == 0 && err == nil; {
					events, err = w.Transact(ctx, w.DB.Pool, random)
				}
			}
			return err
		})
	}
	require.NoError(w.t, group.Wait())
}

// Start runs writers, each at up to 100 transactions a second, until stop is
// called. They ride out errors, as an application would.
func (w *Workload) Start(writers int) (stop func()) {
	var stopped atomic.Bool
	var group sync.WaitGroup
	pool := w.DB.Pool
	for range writers {
		random := w.random()
		group.Go(func() {
			for !stopped.Load() {
				_, _ = w.Transact(w.t.Context(), pool, random) // the ledger knows the outcome
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		group.Wait()
	}
	w.t.Cleanup(stop)
	return stop
}

// Check reads the workload's topics from their start until every committed event
// has come, or none has for a long time, and reports. Stop the writers first.
func (w *Workload) Check(k *Kafka) checker.Report {
	w.t.Helper()
	ledger, err := w.Ledger(w.t.Context(), w.DB.Pool)
	require.NoError(w.t, err)
	judge := checker.New()
	consumer, err := checker.Consume(w.Topics, judge.Observe, k.opts...)
	require.NoError(w.t, err)
	defer consumer.Close()
	report, err := consumer.Judge(w.t.Context(), judge, ledger, Patience)
	require.NoError(w.t, err, report)
	return report
}

// Verify is Check, and requires that nothing is wrong.
func (w *Workload) Verify(k *Kafka) checker.Report {
	w.t.Helper()
	report := w.Check(k)
	require.NoError(w.t, report.Err())
	return report
}
