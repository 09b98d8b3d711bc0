package engine

import (
	"context"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	// A term starts small, so that it makes progress even where the last one failed at size.
	firstRows = 256
	// fullReadPeriod bounds how long the idle poll is trusted: only a full read notices a change of history.
	fullReadPeriod = 2 * time.Second
)

// window is one read.
type window struct {
	Reading
	after  int64         // the last id before it
	next   cursor.Cursor // once it is published
	bytes  int64         // of Window
	whole  bool          // no transaction has rows outside Window and LateRows
	more   bool          // the read left rows out
	readAt time.Time

	transactions []cursor.Transaction // once it is assembled
}

// reader turns a cursor into windows. It runs ahead of what is committed.
type reader struct {
	store    Store
	server   Server
	systemID int64
	cursor   cursor.Cursor

	limits    cursor.Limits
	budget    func() cursor.Limits
	recovered bool // the cursor's snapshot may be another cluster's
	caughtUp  bool // all that the cursor's snapshot sees has been read

	polled cursor.Snapshot
	readAt time.Time
}

// startReading goes on from the position, with no memory of earlier reads.
func (t *term) startReading() {
	limits := t.budget()
	if limits.Rows = min(firstRows, limits.Rows); t.patience.timeout > 0 {
		limits.Rows = 1
	}
	t.readFrom, t.straddlers = t.position, cursor.Straddlers{}
	t.reader = reader{
		store: t.store, server: t.state.Server, systemID: t.state.SystemID, cursor: t.position,
		limits: limits, budget: t.budget, recovered: true,
	}
}

// hasNews is a cheap hint that a read is worth it. It never moves the cursor.
func (r *reader) hasNews(ctx context.Context, wait time.Duration) (news bool, err error) {
	if time.Since(r.readAt) >= fullReadPeriod {
		return true, nil
	}
	news, r.polled, err = r.store.HasNews(ctx, r.polled, r.cursor.Floor, wait)
	return news, err
}

func (r *reader) read(ctx context.Context) (*window, error) {
	r.readAt = time.Now()
	if r.caughtUp {
		reading, err := r.store.ReadTip(ctx, r.cursor, r.limits)
		if err != nil {
			return nil, err
		}
		if !r.limits.Reached(reading.LateRows) {
			// The last read left no straddlers, so only a full window can cut a transaction.
			return r.advance(reading, !r.limits.Reached(reading.Window))
		}
	}
	reading, err := r.store.ReadBacklog(ctx, r.cursor, r.limits, r.recovered)
	if err != nil {
		return nil, err
	}
	return r.advance(reading, false)
}

// advance moves the cursor past a reading, if that is from the history on which the term began.
func (r *reader) advance(reading Reading, whole bool) (*window, error) {
	if reading.Server != r.server || !reading.Anchored {
		return nil, ErrHistoryChanged
	}
	after := r.cursor.LastID
	if n := len(reading.Window); n > 0 {
		r.cursor.LastID, r.cursor.Anchor = reading.Window[n-1].ID, reading.Window[n-1].UUID
	}
	r.cursor.Snapshot, r.cursor.Floor = reading.Snapshot, reading.Floor
	r.cursor.ReadAt, r.cursor.SystemID = reading.At, r.systemID
	r.polled, r.recovered = reading.Snapshot, false
	r.caughtUp = !r.limits.Reached(reading.Window)
	r.adapt(reading.Window)
	return &window{Reading: reading, after: after, next: r.cursor, bytes: cursor.Size(reading.Window), whole: whole, more: !r.caughtUp, readAt: r.readAt}, nil
}

// adapt has the row limit follow the last read, and stay just short of the byte limit, which is dearer to apply.
func (r *reader) adapt(rows []cursor.Event) {
	if r.limits.Reached(rows) {
		r.limits = r.budget()
		fitting := r.limits.Bytes * 15 / 16 * int64(len(rows)) / (1 + cursor.Size(rows))
		r.limits.Rows = max(1, int(min(fitting, int64(2*len(rows)), int64(r.limits.Rows))))
	}
}
