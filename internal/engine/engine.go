// Package engine is the relay's protocol, apart from both servers' clients.
//
// A relay's life is a series of terms. Each starts by taking the lease in
// Postgres, which chooses one publisher, and by opening a Kafka session, which
// fences all others. It then reads the checkpoint from Kafka, which is the
// truth about what is published, and goes on from there. Any error or doubt
// ends the term, so there is one recovery path and no outcome is ever guessed.
//
// Safety rests on the order of the steps: acquire, fence, read the checkpoint,
// settle under the same lease, publish. A relay that stalls anywhere in it
// either fails to settle or is fenced before it can commit.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	leaseTerm      = 3 * time.Second
	standbyPoll    = 250 * time.Millisecond
	maxBackoff     = 2 * time.Second
	yieldAfter     = 10 * time.Second // a failing leader then lets a standby try
	reminderPeriod = time.Minute      // between log lines about one outage
	freeRestarts   = 32               // in a row, before they count as failures
)

// DefaultTransactionTimeout is how long consumers wait for a relay that died with no standby.
const DefaultTransactionTimeout = 30 * time.Second

// Config has the settings that relay.Config describes, with their defaults filled in.
type Config struct {
	Holder             string // names this relay, uniquely
	Name               string // empty keeps the stored name, or derives one
	Priority           int32
	AtLeastOnce        bool
	Retention          time.Duration
	TransactionTimeout time.Duration
	MaxParkedEvents    int64
	Batch              cursor.Limits // of one read
	Backlogs           *Backlogs     // shared by the engines of a process; may be nil
	Logger             *slog.Logger
	OnCommit           func(events int, took, lag time.Duration)
}

// Engine relays one database.
type Engine struct {
	config Config
	store  Store
	broker Broker

	candidate uuid.UUID // the identity to establish, kept so that failed attempts do not each leave one in Kafka
	patience  patience
	retried   int64 // the parked revision that it last acted on
	outage    outage
	wasReady  bool
	role      string // as last logged

	mu    sync.Mutex
	stats Stats
}

// outage is a run of failures.
type outage struct {
	failures, restarts  int
	since, last, logged time.Time
	remedy              string // the last one logged
}

// New returns an engine that has not started.
func New(store Store, broker Broker, config Config) *Engine {
	config.Backlogs = cmp.Or(config.Backlogs, new(Backlogs))
	return &Engine{config: config, retried: math.MaxInt64, store: store, broker: broker, stats: Stats{Activity: activityStarting}}
}

// Run relays until ctx is done, which is no error, or until a person must act.
func (e *Engine) Run(ctx context.Context) error {
	defer e.update(func(s *Stats) { s.Leader, s.Ready, s.Activity = false, false, activityStopped })
	for ctx.Err() == nil {
		wait := standbyPoll
		err := e.attempt(ctx)
		switch {
		case e.isFatal(err):
			e.outage = outage{failures: 1, since: time.Now(), last: time.Now()} // for a later Run to end
			e.update(func(s *Stats) { s.Fault = err.Error() })
			return err
		case err != nil && ctx.Err() == nil:
			wait = e.failed(err)
		}
		sleep(ctx, wait)
	}
	return nil
}

// attempt serves one term, if the lease can be had.
func (e *Engine) attempt(ctx context.Context) error {
	claim := Claim{Holder: e.config.Holder, Lease: uuid.New(), Term: leaseTerm, Priority: e.config.Priority}
	state, err := e.store.Acquire(ctx, claim)
	if err == nil && state.Lease != claim.Lease && e.shouldPreempt(ctx, state) {
		claim.Preempt = true
		state, err = e.store.Acquire(ctx, claim)
	}
	if err != nil {
		return err
	}
	if state.Lease == claim.Lease {
		return newTerm(e, state).serve(ctx)
	}
	e.update(func(s *Stats) {
		s.Leader, s.Activity, s.LastID, s.ParkedEvents = false, activityStandby, state.Mirror.LastID, 0
	})
	// Two relays that take turns at failing are in one outage.
	if time.Since(e.outage.last) > yieldAfter || e.outage.failures < 2 {
		e.announce("standing by", "leader", state.Holder)
		e.working()
	}
	e.update(func(s *Stats) { s.Ready = true })
	return nil
}

func (e *Engine) shouldPreempt(ctx context.Context, state State) bool {
	return state.Priority < e.config.Priority && time.Since(e.outage.last) > reminderPeriod && e.broker.Ping(ctx) == nil
}

func (e *Engine) isFatal(err error) bool {
	fault, ok := errors.AsType[*Fault](err)
	return ok && (fault.Final || !e.wasReady)
}

// failed reports a failure, without a flood, and returns how long to back off.
func (e *Engine) failed(err error) time.Duration {
	o := &e.outage
	if errors.Is(err, ErrFenced) {
		e.update(func(s *Stats) { s.Fencings++ })
	}
	if o.restarts++; errors.Is(err, ErrRestart) && o.restarts < freeRestarts {
		e.config.Logger.Debug("restarting the Kafka session", "cause", err)
		return 0
	}
	if o.last = time.Now(); o.failures == 0 {
		o.since = o.last
	}
	fault, mendable := errors.AsType[*Fault](err)
	if o.failures == 0 || time.Since(o.logged) >= reminderPeriod || mendable && fault.Remedy != o.remedy {
		if o.logged, o.remedy = o.last, ""; mendable {
			o.remedy = fault.Remedy
		}
		e.config.Logger.Warn("cannot publish", "error", err, "for", time.Since(o.since).Round(time.Second))
	}
	e.update(func(s *Stats) { s.Ready, s.Activity, s.Fault = false, activityRecovering, err.Error() })
	o.failures++
	return min(25*time.Millisecond<<min(o.failures, 10), maxBackoff)
}

// working ends an outage.
func (e *Engine) working() {
	if e.outage.failures > 0 {
		e.config.Logger.Info("recovered", "after", time.Since(e.outage.since).Round(time.Millisecond))
		e.update(func(s *Stats) { s.Fault = "" })
	}
	e.outage.failures, e.outage.restarts = 0, 0
}

// announce logs a change of role.
func (e *Engine) announce(role string, attrs ...any) {
	e.wasReady = true
	if e.role != role {
		e.role = role
		e.config.Logger.Info(role, attrs...)
	}
}

// sleep reports whether it slept in full.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
