package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

var (
	snapshotSQL      = statement("snapshot")
	hasNewsSQL       = statement("has_news")
	headSQL          = statement("head")
	readWindowSQL    = statement("read_window")
	pinPlanSQL       = statement("pin_plan")
	streamWindowSQL  = statement("stream_window")
	readLateRowsSQL  = statement("read_late_rows")
	readLateSpansSQL = statement("read_late_spans")
	raiseFloorSQL    = statement("raise_floor")
	readSpansSQL     = statement("read_spans")
	readRowsSQL      = map[engine.Table]string{engine.Ring: statement("read_rows"), engine.ParkedCopies: statement("read_parked")}
)

// HasNews implements [engine.Store].
func (s *Store) HasNews(ctx context.Context, since cursor.Snapshot, floor int64) (news bool, now cursor.Snapshot, err error) {
	var snapshot string
	if s.still {
		// While nothing at all commits, the snapshot alone says so, at half the cost.
		if err := s.send(ctx, quick, ask(snapshotSQL).into(&snapshot)); err != nil || snapshot == since.String() {
			return false, since, err
		}
	}
	s.ring.RLock()
	defer s.ring.RUnlock()
	if err := s.run(ctx, quick, ask(hasNewsSQL, since, floor).into(&news, &snapshot)); err != nil {
		return false, since, err
	}
	s.still = snapshot == since.String()
	err = now.UnmarshalText([]byte(snapshot))
	return news, now, err
}

// openRead returns the calls with which each read begins.
func openRead(from cursor.Cursor, reading *engine.Reading) []call {
	reading.Floor = from.Floor
	return []call{
		beginRead,
		askServer(&reading.Server),
		ask(headSQL, from.LastID, from.Anchor).each(func(row pgx.Rows) error {
			var snapshot string
			if err := row.Scan(&snapshot, &reading.At, &reading.Anchored); err != nil {
				return err
			}
			return reading.Snapshot.UnmarshalText([]byte(snapshot))
		}),
	}
}

// ReadTip implements [engine.Store].
func (s *Store) ReadTip(ctx context.Context, from cursor.Cursor, limits cursor.Limits) (engine.Reading, error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	var reading engine.Reading
	var window, late eventBuffer
	err := s.send(ctx, batch, append(openRead(from, &reading),
		ask(readWindowSQL, from.LastID, limits.Rows, limits.Bytes).each(window.collect),
		ask(readLateRowsSQL, from.Snapshot, from.Floor, from.LastID, limits.Rows, limits.Bytes).each(late.collect),
		commit)...)
	reading.Window, reading.LateRows = window.events, late.events
	return reading, err
}

// ReadBacklog implements [engine.Store].
func (s *Store) ReadBacklog(ctx context.Context, from cursor.Cursor, limits cursor.Limits, recovered bool,
	lookup func(engine.Reading) []engine.Selection) (engine.Reading, [][]cursor.Span, error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	var reading engine.Reading
	window := new(eventBuffer)
	if !recovered { // a term's first read seldom finds a backlog
		window = spareBuffer(limits)
		reading.Recycle = window.recycle
	}
	calls := append(openRead(from, &reading),
		ask(pinPlanSQL),
		ask(streamWindowSQL, from.LastID, limits.Rows, limits.Bytes).each(window.collect),
		ask(readLateSpansSQL, from.Snapshot, from.Floor, from.LastID, recovered).each(collectSpans(&reading.Late)))
	timeout := 2 * batch
	if recovered {
		calls, timeout = append(calls, ask(raiseFloorSQL, from.Floor).into(&reading.Floor)), bulk
	}
	var spans [][]cursor.Span
	err := withConn(ctx, s.pool, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		if err := pipeline(ctx, conn, calls...); err != nil {
			return err
		}
		reading.Window = window.events
		selections := lookup(reading)
		calls, spans = nil, make([][]cursor.Span, len(selections))
		for i, rows := range selections {
			calls = append(calls, ask(readSpansSQL, rows.Xids, rows.After, rows.Upto).each(collectSpans(&spans[i])))
		}
		return pipeline(ctx, conn, append(calls, commit)...)
	})
	return reading, spans, err
}

// ReadRows implements [engine.Store].
func (s *Store) ReadRows(ctx context.Context, table engine.Table, rows engine.Selection, limits cursor.Limits) ([]cursor.Event, error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	result := eventBuffer{events: make([]cursor.Event, 0, limits.Rows)}
	err := s.run(ctx, batch, ask(readRowsSQL[table], rows.Xids, rows.After, rows.Upto, limits.Rows, limits.Bytes).each(result.collect))
	return result.events, err
}

func collectSpans(spans *[]cursor.Span) func(pgx.Rows) error {
	return func(row pgx.Rows) error {
		span, err := scanSpan(row)
		*spans = append(*spans, span)
		return err
	}
}

// scanSpan reads a row's first five columns as a span, and the others into rest.
func scanSpan(row pgx.Rows, rest ...any) (span cursor.Span, err error) {
	var createdAt time.Time
	err = row.Scan(append([]any{&span.Tx.Xid, &createdAt, &span.LastID, &span.Events, &span.Bytes}, rest...)...)
	span.Tx.CreatedAt = createdAt.UnixMicro()
	return span, err
}
