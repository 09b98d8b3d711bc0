package pgstore

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

var (
	observeRingSQL  = statement("observe_ring")
	rotateRingSQL   = statement("rotate_ring")
	truncateSlotSQL = statement("truncate_slot")
	pruneSQL        = statement("prune")
	deliverDueSQL   = statement("deliver_due")
)

// ObserveRing implements [engine.Store].
func (s *Store) ObserveRing(ctx context.Context, lease uuid.UUID) (slots []engine.Slot, err error) {
	err = s.run(ctx, batch, ask(observeRingSQL, lease).each(func(row pgx.Rows) error {
		var slot engine.Slot
		err := row.Scan(&slot.Number, &slot.Current, &slot.Empty, &slot.Age, &slot.PublishedFor)
		slots = append(slots, slot)
		return err
	}))
	return slots, err
}

// RotateRing implements [engine.Store].
func (s *Store) RotateRing(ctx context.Context, lease uuid.UUID, next int) error {
	return s.run(ctx, quick, ask(rotateRingSQL, lease, next))
}

// TruncateSlot implements [engine.Store].
func (s *Store) TruncateSlot(ctx context.Context, lease uuid.UUID, slot int) error {
	s.ring.Lock()
	defer s.ring.Unlock()
	return s.run(ctx, batch, ask(truncateSlotSQL, lease, slot))
}

// fullSweepPeriod is how long a row that has turned up below a sweep's bound can wait.
const fullSweepPeriod = time.Minute

// sweeps is where the chores go on, so that they do not pass again over the
// rows that they have deleted and an old snapshot keeps.
type sweeps struct {
	began             time.Time // from the tables' starts
	keysFrom, dueFrom time.Time
	historyFrom       int64

	// A transaction that commits late adds events that are due already, so dueFrom must
	// not pass settled. That moves on to settlesAt once every xid below settlesWith has ended.
	settled, settlesAt time.Time
	settlesWith        int64
}

func (s *sweeps) current() *sweeps {
	if time.Since(s.began) >= fullSweepPeriod {
		*s = sweeps{began: time.Now()}
	}
	return s
}

// Prune implements [engine.Store].
func (s *Store) Prune(ctx context.Context) (more bool, err error) {
	at := *s.sweeps.current()
	err = s.run(ctx, batch, ask(pruneSQL, at.keysFrom, at.historyFrom).into(&at.keysFrom, &at.historyFrom, &more))
	if err == nil {
		s.sweeps = at
	}
	return more, err
}

// DeliverDue implements [engine.Store].
func (s *Store) DeliverDue(ctx context.Context) (more bool, err error) {
	at := *s.sweeps.current()
	var now time.Time
	var oldestXid, nextXid int64
	if err := s.run(ctx, batch, ask(deliverDueSQL, at.dueFrom).into(&at.dueFrom, &more, &now, &oldestXid, &nextXid)); err != nil {
		return false, err
	}
	if oldestXid >= at.settlesWith {
		// A writer looks at the clock a moment before it gets its xid.
		at.settled, at.settlesAt, at.settlesWith = at.settlesAt, now.Add(-time.Second), nextXid
	}
	if at.settled.Before(at.dueFrom) {
		at.dueFrom = at.settled
	}
	s.sweeps = at
	return more, nil
}
