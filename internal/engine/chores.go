package engine

import (
	"context"
	"slices"
	"time"
)

const (
	chorePeriod   = 500 * time.Millisecond
	maxRingPeriod = 10 * time.Second
	pruneBudget   = 200 * time.Millisecond
)

// doChores delivers scheduled events and keeps the tables small, beside the loop, until ctx is done.
// A chore that fails is tried again; it never stops the publishing.
func (t *term) doChores(ctx context.Context) {
	var turned, logged time.Time
	expired := false // some are left to prune
	for sleep(ctx, chorePeriod) {
		var err error
		for more := true; more && err == nil; {
			more, err = t.store.DeliverDue(ctx)
		}
		if err == nil && time.Since(turned) >= min(t.config.Retention/16, maxRingPeriod) {
			turned, expired = time.Now(), true
			err = t.turnRing(ctx)
		}
		for start := time.Now(); expired && err == nil && time.Since(start) < pruneBudget; {
			expired, err = t.store.Prune(ctx)
		}
		// In an outage the term ends meanwhile, and says so itself.
		if err != nil && sleep(ctx, 2*renewPeriod) && time.Since(logged) >= reminderPeriod {
			logged = time.Now()
			t.config.Logger.Warn("cannot do housekeeping", "error", err)
		}
	}
}

// turnRing empties the slots that have served out the retention, and moves
// writers on after half of it. The three slots then hold 1 to 1.5 retentions.
func (t *term) turnRing(ctx context.Context) error {
	slots, err := t.store.ObserveRing(ctx, t.lease)
	if err != nil {
		return err
	}
	for _, slot := range slots {
		if slot.PublishedFor >= t.config.Retention {
			if err := t.store.TruncateSlot(ctx, t.lease, slot.Number); err != nil {
				return err
			}
		}
	}
	due := slices.ContainsFunc(slots, func(s Slot) bool { return s.Current && s.Age >= t.config.Retention/2 })
	if next := slices.IndexFunc(slots, func(s Slot) bool { return s.Empty && !s.Current }); due && next >= 0 {
		return t.store.RotateRing(ctx, t.lease, slots[next].Number)
	}
	return nil
}
