package pgstore

import (
	"context"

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
	err = s.write(ctx, batch, ask(observeRingSQL, lease).each(func(row pgx.Rows) error {
		var slot engine.Slot
		err := row.Scan(&slot.Number, &slot.Current, &slot.Empty, &slot.Age, &slot.PublishedFor)
		slots = append(slots, slot)
		return err
	}))
	return slots, err
}

// RotateRing implements [engine.Store].
func (s *Store) RotateRing(ctx context.Context, lease uuid.UUID, next int) error {
	return s.write(ctx, quick, ask(rotateRingSQL, lease, next))
}

// TruncateSlot implements [engine.Store].
func (s *Store) TruncateSlot(ctx context.Context, lease uuid.UUID, slot int) error {
	s.ring.Lock()
	defer s.ring.Unlock()
	return s.write(ctx, batch, ask(truncateSlotSQL, lease, slot))
}

// Prune implements [engine.Store].
func (s *Store) Prune(ctx context.Context) (more bool, err error) {
	err = s.write(ctx, batch, ask(pruneSQL).into(&more))
	return more, err
}

// DeliverDue implements [engine.Store].
func (s *Store) DeliverDue(ctx context.Context) (more bool, err error) {
	err = s.write(ctx, batch, ask(deliverDueSQL).into(&more))
	return more, err
}
