package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	renewPeriod  = 750 * time.Millisecond
	renewTimeout = 5 * time.Second
	stopGrace    = time.Second // for the step under way at a stop, and again for giving up the lease
)

// term is one holding of the lease, with one Kafka session.
type term struct {
	*Engine
	state   State
	lease   uuid.UUID
	session Session
	tasks   sync.WaitGroup

	reader     reader
	readFrom   cursor.Cursor     // where the reader began
	straddlers cursor.Straddlers // of the windows assembled so far
	position   cursor.Cursor     // covers all that was sent or parked
	committed  cursor.Checkpoint // the last one
	mark       uuid.UUID         // for the next one
	open       openTransaction
	parking    parking
	flow       flow
	activity   string // as last reported

	// Shared with the goroutine that renews the lease.
	toMirror atomic.Pointer[cursor.Checkpoint]
	requests atomic.Pointer[Requests]
}

func newTerm(e *Engine, state State) *term {
	return &term{Engine: e, state: state, lease: state.Lease}
}

// serve publishes until stop is done, a standby outranks this relay, or anything fails.
func (t *term) serve(stop context.Context) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(stop))
	t.update(func(s *Stats) { s.Leader, s.Activity = true, activityRecovering })
	t.tasks.Go(func() { cancel(t.keepLease(ctx)) })
	t.tasks.Go(func() {
		select {
		case <-stop.Done():
			sleep(ctx, stopGrace)
			cancel(nil)
		case <-ctx.Done():
		}
	})

	err := t.recover(ctx)
	if err == nil {
		t.tasks.Go(func() { t.doChores(ctx) })
		err = t.pump(ctx, stop)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if t.session != nil {
		t.session.Close()
	}
	cancel(nil)
	t.tasks.Wait()

	if t.open.sending {
		t.update(func(s *Stats) { s.Aborts++ })
	}
	if errors.Is(err, ErrTooSlow) {
		t.patience.ranOut(t.open, t.session.Timeout())
	}
	t.leave(stop, err)
	return err
}

// keepLease renews the lease until that fails.
func (t *term) keepLease(ctx context.Context) error {
	for sleep(ctx, renewPeriod) {
		attempt, cancel := context.WithTimeout(ctx, renewTimeout)
		_, err := t.renew(attempt, t.toMirror.Load())
		late := attempt.Err() != nil
		cancel()
		// A long write of this same term can hold the row. If the server is silent, the reads will tell.
		if err != nil && !late {
			return err
		}
	}
	return nil
}

func (t *term) renew(ctx context.Context, committed *cursor.Checkpoint) (Requests, error) {
	stats := t.Stats()
	requests, err := t.store.Renew(ctx, t.lease,
		Renewal{Term: leaseTerm, Committed: committed, Activity: stats.Activity, Fault: stats.Fault})
	if err == nil {
		t.requests.Store(&requests)
	}
	return requests, err
}

// leave mirrors the last commit and says why the term ended. It keeps the lease only for a prompt retry.
func (t *term) leave(stop context.Context, cause error) {
	last := Renewal{Committed: t.toMirror.Load(), Activity: activityStopped, Fenced: errors.Is(cause, ErrFenced)}
	stopping := stop.Err() != nil && !t.isFatal(cause)
	if cause != nil && !stopping && !errors.Is(cause, ErrRestart) {
		last.Fault = cause.Error()
	}
	if cause != nil && !stopping && !t.isFatal(cause) {
		last.Activity = activityRecovering
		if t.outage.failures == 0 || time.Since(t.outage.since) < yieldAfter {
			last.Term = leaseTerm
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), stopGrace)
	defer cancel()
	if _, err := t.store.Renew(ctx, t.lease, last); err != nil || last.Term == 0 {
		// If the write failed, the lease runs out by itself and Kafka has the checkpoint.
		t.update(func(s *Stats) { s.Leader = false })
	}
}
