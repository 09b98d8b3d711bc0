package simulation

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// plantedBug gives a relay a store or a broker that leaves out one safeguard.
type plantedBug func(*process) (engine.Store, engine.Broker)

func inStore(decorate func(store) engine.Store) plantedBug {
	return func(p *process) (engine.Store, engine.Broker) { return decorate(store{p}), broker{p} }
}

func inSession(decorate func(*session) engine.Session) plantedBug {
	return func(p *process) (engine.Store, engine.Broker) { return store{p}, decoratingBroker{broker{p}, decorate} }
}

type decoratingBroker struct {
	broker
	decorate func(*session) engine.Session
}

func (b decoratingBroker) Open(ctx context.Context, producer engine.Producer) (engine.Session, error) {
	s, err := b.broker.Open(ctx, producer)
	if err != nil {
		return nil, err
	}
	return b.decorate(s.(*session)), nil
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// Each bug must lead to the breach that its safeguard is there to prevent, in a history that is sound without it.
func TestPlantedBugsAreCaught(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		bug  plantedBug
		want []breach
	}{
		{"no fencing", inSession(func(s *session) engine.Session { return noFencing{s} }), []breach{repeated}},
		{"stale checkpoint", inSession(func(s *session) engine.Session { return staleCheckpoint{s} }), []breach{repeated}},
		{"no mark check", inSession(func(s *session) engine.Session { return noMarkCheck{s} }), []breach{lost, reordered, truncatedSoon}},
		{"failed send ignored", inSession(func(s *session) engine.Session { return failedSendIgnored{s} }), []breach{split}},
		{"memory recycled too soon", inSession(func(s *session) engine.Session { return flushDoesNotWait{s} }), []breach{corrupted}},
		{"outage taken for a refusal", inSession(func(s *session) engine.Session { return &outageRefuses{session: s} }), []breach{parkedInVain}},
		{"refusal never asked about again", inSession(func(s *session) engine.Session { return refusalForGood{s} }), []breach{stuck}},
		{"no late rows", inStore(func(s store) engine.Store { return noLateRows{s} }), []breach{lost, reordered, truncatedSoon}},
		{"no straddler lookup", inStore(func(s store) engine.Store { return noStraddlers{s} }), []breach{split}},
		{"earlier rows gone", inStore(func(s store) engine.Store { return nothingBelow{s} }), []breach{split}},
		{"no floor", inStore(func(s store) engine.Store { return noFloor{s} }), []breach{repeated}},
		{"no anchor check", inStore(func(s store) engine.Store { return noAnchorCheck{s} }), []breach{lost, reordered, truncatedSoon}},
		{"no lease check in settle", inStore(func(s store) engine.Store { return settleWithoutLease{s} }), []breach{repeated, falseAlarm}},
		{"parking not undone", inStore(func(s store) engine.Store { return parkingKept{s} }), []breach{repeated}},
		{"release not recorded", inStore(func(s store) engine.Store { return releaseUnrecorded{s} }), []breach{repeated}},
		{"release ignores a discard", inStore(func(s store) engine.Store { return revisionIgnored{s} }), []breach{resurrected}},
		{"release out of order", inStore(func(s store) engine.Store { return releaseReversed{s} }), []breach{reordered}},
		{"truncation without the check", inStore(func(s store) engine.Store { return blindTruncation{s} }), []breach{truncatedSoon}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for seed := uint64(1); seed <= 2*usualHistories; seed++ {
				result := simulate(t, plan{seed: seed, bug: c.bug})
				if slices.Contains(c.want, result.breach) && simulate(t, plan{seed: seed}).breach == "" {
					t.Logf("seed %d: %s: %s", seed, result.breach, result.detail)
					return
				}
			}
			t.Fatalf("no history ended in any of %q", c.want)
		})
	}
}

type noFencing struct{ *session }

func (s noFencing) Commit(ctx context.Context, checkpoint cursor.Checkpoint) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	// It tries again under whatever epoch Kafka has now.
	err := s.session.Commit(ctx, checkpoint)
	if errors.Is(err, engine.ErrFenced) {
		s.locked(func() { s.epoch, s.began = s.kafka.epochs[s.identity], time.Time{} })
		err = s.session.Commit(ctx, checkpoint)
	}
	return err
}

type staleCheckpoint struct{ *session }

func (s staleCheckpoint) LastCheckpoint(ctx context.Context) (*cursor.Checkpoint, error) {
	found, err := s.session.LastCheckpoint(ctx)
	s.locked(func() {
		if all := s.kafka.checkpoints(s.identity); found != nil && len(all) > 1 {
			*found, err = cursor.DecodeCheckpoint(all[len(all)-2].checkpoint)
		}
	})
	return found, err
}

type noMarkCheck struct{ *session }

func (s noMarkCheck) LastCheckpoint(ctx context.Context) (*cursor.Checkpoint, error) {
	found, err := s.session.LastCheckpoint(ctx)
	if found != nil {
		s.locked(func() { found.Mark = s.db.marks[1] })
	}
	return found, err
}

type failedSendIgnored struct{ *session }

func (s failedSendIgnored) Dispatch(ctx context.Context) error {
	_ = s.session.Dispatch(ctx)
	return nil
}

type flushDoesNotWait struct{ *session }

func (flushDoesNotWait) Dispatch(context.Context) error { return nil }

type outageRefuses struct {
	*session
	failure error
}

func (s *outageRefuses) LookUp(ctx context.Context, events iter.Seq[*cursor.Event]) error {
	s.failure = s.session.LookUp(ctx, events)
	return nil
}

func (s *outageRefuses) Refusal(ctx context.Context, e *cursor.Event, earlier iter.Seq[*cursor.Event]) (reason string, err error) {
	if reason, err = s.session.Refusal(ctx, e, earlier); s.failure != nil {
		reason = s.failure.Error()
	}
	return reason, err
}

type refusalForGood struct{ *session }

func (s refusalForGood) LookUp(ctx context.Context, events iter.Seq[*cursor.Event]) error {
	for topic, v := range s.verdicts {
		s.verdicts[topic] = verdict{v.rule, time.Now().Add(time.Hour)}
	}
	return s.session.LookUp(ctx, events)
}

type noLateRows struct{ store }

func (s noLateRows) ReadTip(ctx context.Context, from cursor.Cursor, limits cursor.Limits) (engine.Reading, error) {
	reading, err := s.store.ReadTip(ctx, from, limits)
	reading.LateRows = nil
	return reading, err
}

type noStraddlers struct{ store }

func (s noStraddlers) ReadAround(ctx context.Context, below, above engine.Selection) (engine.Around, error) {
	around, err := s.store.ReadAround(ctx, below, above)
	around.Above = nil
	return around, err
}

type nothingBelow struct{ store }

func (s nothingBelow) ReadAround(ctx context.Context, below, above engine.Selection) (engine.Around, error) {
	around, err := s.store.ReadAround(ctx, below, above)
	around.Below = nil
	return around, err
}

type noFloor struct{ store }

func (s noFloor) ReadBacklog(ctx context.Context, from cursor.Cursor, limits cursor.Limits, recovered bool) (engine.Reading, error) {
	reading, err := s.store.ReadBacklog(ctx, from, limits, recovered)
	reading.Floor = 0
	return reading, err
}

type noAnchorCheck struct{ store }

// HasAnchor also gets the anchor past the check in outbox.mirror.
func (s noAnchorCheck) HasAnchor(_ context.Context, at cursor.Cursor) (bool, error) {
	s.locked(func() { s.db.mirror.Anchor = at.Anchor })
	return true, nil
}

type settleWithoutLease struct{ store }

func (s settleWithoutLease) Settle(ctx context.Context, lease uuid.UUID, from cursor.Checkpoint, nextMark uuid.UUID, as engine.Identity) error {
	s.locked(func() { lease = s.db.lease })
	return s.store.Settle(ctx, lease, from, nextMark, as)
}

type parkingKept struct{ store }

func (s parkingKept) Settle(ctx context.Context, lease uuid.UUID, from cursor.Checkpoint, nextMark uuid.UUID, as engine.Identity) error {
	s.locked(func() { s.db.updateParked(func(p *parkedTransaction) { p.Counter = min(p.Counter, from.Counter) }) })
	return s.store.Settle(ctx, lease, from, nextMark, as)
}

type releaseUnrecorded struct{ store }

func (s releaseUnrecorded) BeginRelease(ctx context.Context, intent engine.Intent, revision int64, _ []int64) error {
	return s.store.BeginRelease(ctx, intent, revision, nil)
}

type revisionIgnored struct{ store }

func (s revisionIgnored) BeginRelease(ctx context.Context, intent engine.Intent, revision int64, ids []int64) error {
	s.locked(func() { revision = s.db.parkedRevision })
	return s.store.BeginRelease(ctx, intent, revision, ids)
}

type releaseReversed struct{ store }

func (s releaseReversed) ListParked(ctx context.Context, after engine.Parked, limit int) ([]engine.Parked, error) {
	page, err := s.store.ListParked(ctx, after, limit)
	if len(page) > 2 {
		// The last one stays, because the next page starts from it.
		slices.Reverse(page[:len(page)-1])
	}
	return page, err
}

type blindTruncation struct{ store }

func (s blindTruncation) RotateRing(ctx context.Context, lease uuid.UUID, next int) error {
	return s.change(ctx, "RotateRing", lease, func() error {
		s.truncate(s.db.currentSlot)
		s.db.currentSlot = next
		return nil
	})
}
