package engine

import (
	"context"
	"fmt"
	"time"
)

// MaxPoll is how long an event can go unnoticed.
const MaxPoll = 25 * time.Millisecond

const (
	// An idle relay polls less often the longer it has been idle.
	minPoll = time.Millisecond
	// quietWait is how long Postgres may then go on polling by itself, which wakes one process and not two.
	quietWait = 750 * time.Millisecond
	// keepAlivePeriod keeps the checkpoint near its topic's end, and the transactional id from expiring.
	keepAlivePeriod = 30 * time.Second
	heldPoll        = 100 * time.Millisecond // while paused or stalled
)

// flow is the state of the loop between two steps.
type flow struct {
	ahead      *readAhead // nil unless a backlog is being read
	outflow    outflow
	idle       bool      // the last read found nothing
	draining   bool      // the last read left rows out
	lastRead   time.Time // when the last read or poll began
	lastEvent  time.Time
	lastCommit time.Time
}

// pump is the relay's loop. It ends cleanly once stop is done.
func (t *term) pump(ctx, stop context.Context) error {
	t.flow = flow{lastEvent: time.Now(), lastCommit: time.Now()}
	defer t.setDraining(false)
	for stop.Err() == nil && !t.requests.Load().Outranked {
		if err := t.step(ctx); err != nil {
			return err
		}
	}
	return t.commitOpen(ctx)
}

func (t *term) step(ctx context.Context) error {
	requests := t.requests.Load()
	if requests.Paused {
		return t.hold(ctx, activityPaused, "")
	}
	if t.parking.due(requests) {
		if err := t.retryParked(ctx, requests); err != nil {
			return err
		}
	}
	if t.parking.events >= t.config.MaxParkedEvents {
		return t.hold(ctx, activityStalled, fmt.Sprintf(
			"the parked events have reached their limit of %d; mend what `relay parked list` shows, or raise the limit", t.config.MaxParkedEvents))
	}
	t.report(activityPublishing, "")

	if t.flow.idle {
		return t.poll(ctx)
	}

	next, err := t.nextWindow(ctx)
	if err != nil {
		return err
	}
	t.flow.lastRead = next.readAt
	if t.flow.idle = len(next.transactions) == 0 && !next.more; !t.flow.idle {
		t.flow.lastEvent = time.Now()
	}
	if err := t.publish(ctx, next); err != nil {
		return err
	}
	if err := t.forward(ctx, next); next.more || err != nil {
		return err
	}
	t.working()
	if t.patience.timeout > 0 {
		t.patience = patience{}
		return fmt.Errorf("%w: back to the usual transaction timeout", ErrRestart)
	}
	return t.keepAlive(ctx)
}

// poll ends the idleness if a read is worth it.
func (t *term) poll(ctx context.Context) error {
	period, wait := max(time.Since(t.flow.lastEvent)/16, minPoll), time.Duration(0)
	if period >= MaxPoll {
		period, wait = MaxPoll, quietWait
	}
	if rest := period - time.Since(t.flow.lastRead); rest > 0 {
		sleep(ctx, rest)
	}
	if t.flow.lastRead = time.Now(); t.flow.lastRead.Sub(t.flow.lastEvent) < 4*minPoll {
		t.flow.idle = false // in steady traffic, asking first would only add a round trip
		return nil
	}
	news, err := t.reader.hasNews(ctx, wait)
	t.flow.idle = !news
	return err
}

// nextWindow reads ahead only in a backlog: once the relay has caught up, a read just before the send is fresher.
func (t *term) nextWindow(ctx context.Context) (next *window, err error) {
	if t.flow.ahead != nil {
		next, err = t.flow.ahead.assembled.next()
	} else if next, err = t.reader.read(ctx); err == nil {
		err = t.assemble(ctx, next)
	}
	if err != nil {
		return nil, err
	}
	switch t.setDraining(next.more); {
	case next.more && t.flow.ahead == nil:
		t.flow.ahead = t.readAhead(ctx)
	case !next.more && t.flow.ahead != nil:
		t.flow.ahead.stop()
		t.flow.ahead = nil
	}
	return next, nil
}

// hold publishes nothing for a moment.
func (t *term) hold(ctx context.Context, activity, why string) error {
	if err := t.commitOpen(ctx); err != nil {
		return err
	}
	if t.flow.ahead != nil {
		// Its rows could be erased before the relay goes on.
		t.flow.ahead.stop()
		t.flow.ahead = nil
		t.startReading()
		t.setDraining(false)
	}
	t.working()
	t.report(activity, why)
	if !sleep(ctx, heldPoll) {
		return ctx.Err()
	}
	return t.keepAlive(ctx)
}

func (t *term) keepAlive(ctx context.Context) error {
	if time.Since(t.flow.lastCommit) < keepAlivePeriod {
		return nil
	}
	return t.commit(ctx)
}

// report notes a change of activity.
func (t *term) report(activity, why string) {
	if t.activity == activity {
		return
	}
	switch {
	case activity == activityStalled:
		t.config.Logger.Warn(activity, "cause", why)
	case activity == activityPaused || t.activity != "":
		t.config.Logger.Info(activity)
	}
	t.activity = activity
	t.update(func(s *Stats) {
		s.Activity, s.Ready = activity, true
		if t.outage.failures == 0 {
			s.Fault = why
		}
	})
}
