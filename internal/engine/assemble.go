package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// assemble finds the whole transactions that end in a window.
//
// It looks outside the window in a later snapshot, beside the next read. That
// shows the same rows: a transaction that the window saw can gain none, and
// retention takes none while it is pending, unless a successor has fenced this term.
func (t *term) assemble(ctx context.Context, w *window) error {
	if w.whole {
		rows := w.Window
		if len(w.LateRows) > 0 {
			rows = append(cursor.SortByID(w.LateRows), rows...)
		}
		w.transactions = cursor.Group(rows)
		return nil
	}

	cut := cursor.Cut{LastID: w.next.LastID, Window: cursor.Group(w.Window), Late: w.Late}
	for _, late := range cursor.Group(cursor.SortByID(w.LateRows)) {
		cut.Late = append(cut.Late, late.Span)
	}
	var around Around
	if below, above := cut.Lookup(t.straddlers, t.readFrom, w.Snapshot); len(above) > 0 {
		var err error
		if around, err = t.store.ReadAround(ctx, Selection{below, 0, w.after}, Selection{above, cut.LastID, math.MaxInt64}); err != nil {
			return err
		}
		if around.Server != w.Server {
			return ErrHistoryChanged
		}
	}
	w.transactions = cut.Finish(t.straddlers, around.Below, around.Above)
	if slices.ContainsFunc(w.transactions, func(found cursor.Transaction) bool { return found.Events == 0 }) {
		return fmt.Errorf("%w: a transaction's events are gone", ErrHistoryChanged)
	}
	return load(ctx, t.store, Ring, w.transactions, t.budget())
}
