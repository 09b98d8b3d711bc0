package admin

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

const (
	pageRows  = 5000
	pageBytes = 4 << 20
)

var readRetainedSQL = sqlfiles.Statement("admin/read_retained")

// Fate is what has become of a retained event.
type Fate string

// The fates. A released event was published after it had been parked.
const (
	Published Fate = "published"
	Released  Fate = "released"
	Pending   Fate = "pending"
	IsParked  Fate = "parked"
	Discarded Fate = "discarded"
	Erased    Fate = "erased"
)

// Skipped counts the events that Kafka should not hold.
type Skipped struct {
	Pending   int64 `json:"pending"`
	Parked    int64 `json:"parked"`
	Discarded int64 `json:"discarded"`
	Erased    int64 `json:"erased"`
}

// Skip counts an event and returns true, unless it was published.
func (s *Skipped) Skip(fate Fate) bool {
	switch fate {
	case Pending:
		s.Pending++
	case IsParked:
		s.Parked++
	case Discarded:
		s.Discarded++
	case Erased:
		s.Erased++
	default:
		return false
	}
	return true
}

// Retained is a row of the ring.
type Retained struct {
	cursor.Event
	// HighestID is that of its transaction.
	HighestID int64
	Fate      Fate
}

// Events returns a copy of the rows' events.
func Events(rows []Retained) []cursor.Event {
	events := make([]cursor.Event, len(rows))
	for i := range rows {
		events[i] = rows[i].Event
	}
	return events
}

// Filter chooses retained events. A zero field chooses all; an empty Key is a key.
type Filter struct {
	FromID, ToID int64     // both included
	Since, Until time.Time // Until is left out
	Topics       []string
	Key          []byte
}

// Progress is told how much of a phase of long work is done.
type Progress func(phase string, done, total int64)

// A Walk reads the events that the ring held when it began, in id order. Each
// page is a statement of its own, so it holds up neither vacuum nor retention.
type Walk struct {
	// State is the mirror by which every event is judged.
	State State
	// Position is the id that the walk has reached, on its way to End.
	Position, End int64
	// Overtaken is true once retention has removed events that the walk had yet to read.
	Overtaken bool

	pool   *pgxpool.Pool
	filter Filter
	start  int64
	slots  []slot
}

type slot struct {
	Number  int16
	FirstID int64
	FirstAt time.Time
	LastID  int64
}

func readSlots(ctx context.Context, pool *pgxpool.Pool) ([]slot, error) {
	return pgstore.Collect(ctx, pool, pgx.RowToStructByPos[slot], "SELECT * FROM outbox.slot_bounds() ORDER BY first_id")
}

// StartWalk returns a Walk that has read nothing yet.
func StartWalk(ctx context.Context, pool *pgxpool.Pool, filter Filter) (w *Walk, err error) {
	w = &Walk{pool: pool, filter: filter}
	if w.State, err = ReadState(ctx, pool); err != nil {
		return nil, err
	}
	if w.slots, err = readSlots(ctx, pool); err != nil || len(w.slots) == 0 {
		return w, err
	}
	for _, s := range w.slots {
		w.End = max(w.End, s.LastID)
	}
	if filter.ToID > 0 {
		w.End = min(w.End, filter.ToID)
	}
	w.start = min(max(w.slots[0].FirstID, filter.FromID)-1, w.End)
	w.Position = w.start
	return w, nil
}

// Oldest returns the id and time of the ring's first event, or zeros if it is empty.
func (w *Walk) Oldest() (int64, time.Time) {
	if len(w.slots) == 0 {
		return 0, time.Time{}
	}
	return w.slots[0].FirstID, w.slots[0].FirstAt
}

// Each calls visit with every page, which may be empty, once Position is at its end.
func (w *Walk) Each(ctx context.Context, phase string, progress Progress, visit func([]Retained) error) error {
	for w.Position < w.End {
		page, err := w.next(ctx)
		if err != nil {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		progress(phase, w.Position-w.start, w.End-w.start)
	}
	return nil
}

func (w *Walk) next(ctx context.Context) ([]Retained, error) {
	end, err := pgstore.One(ctx, w.pool, pgx.RowTo[int64], "SELECT outbox.page_end($1, $2, $3, $4)", w.Position, w.End, pageRows, pageBytes)
	if err != nil {
		return nil, err
	}
	page, err := pgstore.Collect(ctx, w.pool, scanRetained, readRetainedSQL, w.Position, end, w.State.LastID, w.State.Snapshot, w.State.Floor,
		w.filter.Topics, w.filter.Key, timeOrNull(w.filter.Since), timeOrNull(w.filter.Until))
	if err != nil {
		return nil, err
	}

	// After the read, so that a slot which is whole now was whole then.
	now, err := readSlots(ctx, w.pool)
	if err != nil {
		return nil, err
	}
	for _, was := range w.slots {
		kept := slices.ContainsFunc(now, func(s slot) bool { return s.Number == was.Number && s.FirstID <= was.LastID })
		if !kept && was.LastID > w.Position && was.FirstID <= end {
			w.Overtaken = true
		}
	}
	w.Position = end
	return page, nil
}

func timeOrNull(t time.Time) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()}
}

func scanRetained(row pgx.CollectableRow) (e Retained, err error) {
	var createdAt time.Time
	var headers []byte
	err = row.Scan(&e.ID, &e.Tx.Xid, &createdAt, (*[16]byte)(&e.UUID), &e.Size, &e.Partition, &e.Topic, &e.Key, &e.Payload,
		&headers, &e.IdempotencyKey, &e.HighestID, (*string)(&e.Fate))
	e.Tx.CreatedAt = createdAt.UnixMicro()
	if err == nil && headers != nil {
		e.Headers, err = cursor.ParseHeaders(headers)
	}
	return e, err
}
