package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// load fetches, in one query, the Rows of as many transactions as fit in the budget. The others are left to [pages].
func load(ctx context.Context, store Store, table Table, transactions []cursor.Transaction, budget cursor.Limits) error {
	wanted := map[cursor.Tx]*cursor.Transaction{}
	var xids []uint64
	var events, bytes int64
	for i := range transactions {
		t := &transactions[i]
		if t.Rows == nil && events+t.Events <= int64(budget.Rows) && bytes+t.Bytes <= budget.Bytes {
			wanted[t.Tx], xids = t, append(xids, t.Tx.Xid)
			events, bytes = events+t.Events, bytes+t.Bytes
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	rows, err := store.ReadRows(ctx, table, Selection{cursor.Exactly(xids...), 0, math.MaxInt64},
		cursor.Limits{Rows: int(events), Bytes: bytes + 1})
	for _, loaded := range cursor.Group(cursor.SortByID(rows)) {
		if t := wanted[loaded.Tx]; t != nil && t.Span == loaded.Span {
			t.Rows = loaded.Rows
		}
	}
	return err
}

// pages visits a transaction's rows in order, a bounded number at a time, until visit returns false.
func (t *term) pages(ctx context.Context, table Table, transaction *cursor.Transaction, visit func([]cursor.Event) (bool, error)) error {
	if transaction.Rows != nil {
		_, err := visit(transaction.Rows)
		return err
	}
	page := Selection{cursor.Exactly(transaction.Tx.Xid), 0, transaction.LastID}
	// Twice what the byte limit is likely to admit.
	limits := t.config.Batch
	limits.Rows = int(min(int64(limits.Rows), 1+2*limits.Bytes/(1+transaction.Bytes/transaction.Events)))
	var seen int64
	next := t.readPage(ctx, table, page, limits)
	defer func() { _, _ = next() }() // a read that nobody wants still has a connection
	for page.After < page.Upto {
		rows, err := next()
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		if page.After = rows[len(rows)-1].ID; page.After < page.Upto {
			next = t.readPage(ctx, table, page, limits)
		}
		rows = slices.DeleteFunc(rows, func(e cursor.Event) bool { return e.Tx != transaction.Tx })
		seen += int64(len(rows))
		if more, err := visit(rows); !more || err != nil {
			return err
		}
	}
	switch {
	case seen == transaction.Events:
		return nil
	case table == ParkedCopies:
		return ErrParkedChanged
	}
	return fmt.Errorf("%w: a transaction has %d of its %d events", ErrHistoryChanged, seen, transaction.Events)
}

// readPage starts a read, and returns a function that waits for it.
func (t *term) readPage(ctx context.Context, table Table, page Selection, limits cursor.Limits) func() ([]cursor.Event, error) {
	var rows []cursor.Event
	var err error
	done := make(chan struct{})
	t.tasks.Go(func() {
		defer close(done)
		rows, err = t.store.ReadRows(ctx, table, page, limits)
	})
	return func() ([]cursor.Event, error) {
		<-done
		return rows, err
	}
}
