package engine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	// A term starts small, so that it makes progress even where the last one failed at size.
	firstRows = 256
	// fullReadPeriod bounds how long the idle poll is trusted: only a full read notices a change of history.
	fullReadPeriod = 2 * time.Second
)

// batch is whole transactions, in order.
type batch struct {
	transactions []cursor.Transaction
	next         cursor.Cursor // once they are published
	more         bool          // the read left rows out
	readAt       time.Time
	recycle      func() // may be nil
}

// reader turns a cursor into batches. It runs ahead of what is committed.
type reader struct {
	store    Store
	server   Server
	systemID int64
	cursor   cursor.Cursor

	limits     cursor.Limits
	budget     func() cursor.Limits
	straddlers cursor.Straddlers
	recovered  bool // the cursor's snapshot may be another cluster's
	caughtUp   bool // all that the cursor's snapshot sees has been read

	polled cursor.Snapshot
	readAt time.Time
}

func (t *term) newReader() reader {
	limits := t.budget()
	if limits.Rows = min(firstRows, limits.Rows); t.patience.timeout > 0 {
		limits.Rows = 1
	}
	return reader{
		store: t.store, server: t.state.Server, systemID: t.state.SystemID, cursor: t.position,
		limits: limits, budget: t.budget, straddlers: cursor.Straddlers{}, recovered: true,
	}
}

// hasNews is a cheap hint that a read is worth it. It never moves the cursor.
func (r *reader) hasNews(ctx context.Context) (news bool, err error) {
	if time.Since(r.readAt) >= fullReadPeriod {
		return true, nil
	}
	news, r.polled, err = r.store.HasNews(ctx, r.polled, r.cursor.Floor)
	return news, err
}

func (r *reader) read(ctx context.Context) (*batch, error) {
	r.readAt = time.Now()
	if r.caughtUp {
		// With no straddlers on either side, one round trip brings whole transactions.
		reading, err := r.store.ReadTip(ctx, r.cursor, r.limits)
		if err != nil {
			return nil, err
		}
		if !r.limits.Reached(reading.Window) && !r.limits.Reached(reading.LateRows) {
			rows := reading.Window
			if len(reading.LateRows) > 0 {
				rows = append(sortedByID(reading.LateRows), rows...)
			}
			return r.advance(reading, cursor.Group(rows))
		}
		r.adapt(reading.Window)
	}

	var cut cursor.Cut
	reading, spans, err := r.store.ReadBacklog(ctx, r.cursor, r.limits, r.recovered, func(reading Reading) []Selection {
		cut = cursor.Cut{LastID: r.cursor.LastID, Window: cursor.Group(reading.Window), Late: reading.Late}
		if n := len(reading.Window); n > 0 {
			cut.LastID = reading.Window[n-1].ID
		}
		xids := cut.Lookup(r.straddlers, reading.Snapshot)
		return []Selection{{xids, 0, r.cursor.LastID}, {xids, cut.LastID, math.MaxInt64}}
	})
	if err != nil {
		return nil, err
	}
	next, err := r.advance(reading, cut.Finish(r.straddlers, spans[0], spans[1]))
	if err != nil {
		return nil, err
	}
	return next, load(ctx, r.store, Ring, next.transactions, r.budget())
}

// advance moves the cursor past a reading, if that is from the history on which the term began.
func (r *reader) advance(reading Reading, transactions []cursor.Transaction) (*batch, error) {
	if reading.Server != r.server || !reading.Anchored {
		return nil, ErrHistoryChanged
	}
	if n := len(reading.Window); n > 0 {
		r.cursor.LastID, r.cursor.Anchor = reading.Window[n-1].ID, reading.Window[n-1].UUID
	}
	r.cursor.Snapshot, r.cursor.Floor = reading.Snapshot, reading.Floor
	r.cursor.ReadAt, r.cursor.SystemID = reading.At, r.systemID
	r.polled, r.recovered = reading.Snapshot, false
	r.caughtUp = !r.limits.Reached(reading.Window)
	r.adapt(reading.Window)
	return &batch{transactions: transactions, next: r.cursor, more: !r.caughtUp, readAt: r.readAt, recycle: reading.Recycle}, nil
}

// adapt has the row limit follow the last read, and stay just short of the byte limit, which is dearer to apply.
func (r *reader) adapt(rows []cursor.Event) {
	if r.limits.Reached(rows) {
		r.limits = r.budget()
		fitting := r.limits.Bytes * 15 / 16 * int64(len(rows)) / (1 + cursor.Size(rows))
		r.limits.Rows = max(1, int(min(fitting, int64(2*len(rows)), int64(r.limits.Rows))))
	}
}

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
	for _, loaded := range cursor.Group(sortedByID(rows)) {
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
	for page.After < page.Upto {
		rows, err := t.store.ReadRows(ctx, table, page, limits)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		page.After = rows[len(rows)-1].ID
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

func sortedByID(rows []cursor.Event) []cursor.Event {
	slices.SortFunc(rows, func(a, b cursor.Event) int { return cmp.Compare(a.ID, b.ID) })
	return rows
}
