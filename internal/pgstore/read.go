package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

var (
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

// spareConnections is how many a pool must have left for a poll to keep one while it waits.
const spareConnections = 4

// HasNews implements [engine.Store].
func (s *Store) HasNews(ctx context.Context, since cursor.Snapshot, floor int64, wait time.Duration) (news bool, now cursor.Snapshot, err error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	var snapshot string
	err = withConn(ctx, s.pool, quick, func(ctx context.Context, conn *pgx.Conn) error {
		if pool := s.pool.Stat(); pool.MaxConns()-pool.AcquiredConns() < spareConnections {
			wait = 0
		}
		return pipeline(ctx, conn, begin,
			ask(hasNewsSQL, since, floor, wait, engine.MaxPoll, conn.PgConn().PID()).into(&news, &snapshot), commit)
	})
	if err == nil {
		err = now.UnmarshalText([]byte(snapshot))
	}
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
	window, late := spareBuffer(), new(eventBuffer)
	reading := engine.Reading{Recycle: window.recycle}
	err := s.send(ctx, batch, append(openRead(from, &reading),
		ask(readWindowSQL, from.LastID, limits.Rows, limits.Bytes).each(window.collect),
		ask(readLateRowsSQL, from.Snapshot, from.Floor, from.LastID, limits.Rows, limits.Bytes).each(late.collect),
		commit)...)
	reading.Window, reading.LateRows = window.events, late.events
	return reading, err
}

// streamedRows is where storing a read's rows starts to cost Postgres more than planning it.
const streamedRows = 200

// ReadBacklog implements [engine.Store].
func (s *Store) ReadBacklog(ctx context.Context, from cursor.Cursor, limits cursor.Limits, recovered bool) (engine.Reading, error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	window := spareBuffer()
	reading := engine.Reading{Recycle: window.recycle}
	calls, timeout := openRead(from, &reading), batch
	streamed := limits.Rows >= streamedRows
	if streamed {
		calls = append(calls, ask(pinPlanSQL),
			ask(streamWindowSQL, from.LastID, limits.Rows, limits.Bytes).each(window.collectUnordered(from.LastID, limits.Rows)))
	} else {
		calls = append(calls, ask(readWindowSQL, from.LastID, limits.Rows, limits.Bytes).each(window.collect))
	}
	calls = append(calls, ask(readLateSpansSQL, from.Snapshot, from.Floor, from.LastID, recovered).each(collectSpans(&reading.Late)))
	if recovered {
		calls, timeout = append(calls, ask(raiseFloorSQL, from.Floor).into(&reading.Floor)), bulk
	}
	err := s.send(ctx, timeout, append(calls, commit)...)
	if streamed {
		window.order(limits.Rows)
	}
	reading.Window = window.events
	return reading, err
}

// ReadAround implements [engine.Store].
func (s *Store) ReadAround(ctx context.Context, below, above engine.Selection) (around engine.Around, err error) {
	s.ring.RLock()
	defer s.ring.RUnlock()
	sumUp := func(rows engine.Selection, spans *[]cursor.Span) call {
		return ask(readSpansSQL, rows.Xids, rows.After, rows.Upto).each(collectSpans(spans))
	}
	calls := []call{askServer(&around.Server), sumUp(above, &around.Above)}
	if len(below.Xids) > 0 {
		calls = append(calls, sumUp(below, &around.Below))
	}
	err = s.run(ctx, bulk, calls...)
	return around, err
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
