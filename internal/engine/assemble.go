package engine

import (
	"context"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// assemble returns the whole transactions that end in a window, in order.
//
// It looks outside the window in a later snapshot, beside the next read. That
// shows the same rows: a transaction that the window saw can gain none, and
// retention takes none while it is pending.
func (t *term) assemble(ctx context.Context, w *window) ([]cursor.Transaction, error) {
	if w.whole {
		rows := w.Window
		if len(w.LateRows) > 0 {
			rows = append(cursor.SortByID(w.LateRows), rows...)
		}
		return cursor.Group(rows), nil
	}

	cut := cursor.Cut{LastID: w.next.LastID, Window: cursor.Group(w.Window), Late: w.Late}
	for _, late := range cursor.Group(cursor.SortByID(w.LateRows)) {
		cut.Late = append(cut.Late, late.Span)
	}
	var around Around
	if xids := cut.Lookup(t.straddlers, w.Snapshot); len(xids) > 0 {
		var err error
		if around, err = t.store.ReadAround(ctx, xids, w.after, cut.LastID); err != nil {
			return nil, err
		}
		if around.Server != w.Server {
			return nil, ErrHistoryChanged
		}
	}
	transactions := cut.Finish(t.straddlers, around.Below, around.Above)
	return transactions, load(ctx, t.store, Ring, transactions, t.budget())
}
