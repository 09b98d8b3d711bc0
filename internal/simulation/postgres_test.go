package simulation

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const slots = 3

// row is a row of outbox.events. It never changes.
type row struct {
	cursor.Event
	slot int
}

type parkedTransaction struct {
	engine.Parked
	releaseCounter int64
	rows           []*row
}

type publishedSlot struct {
	newestID, counter int64
	since             time.Time
}

// relayState is outbox.relay_state.
type relayState struct {
	lease             uuid.UUID
	holder, successor string
	priority          int32
	expiresAt         time.Time
	activity, fault   string

	identity       engine.Identity
	marks          [2]uuid.UUID
	mirror         cursor.Checkpoint
	oldestCounter  int64
	parkedRevision int64
}

// contents is what a backup holds. Its slices are replaced, never changed, so a copy is cheap.
type contents struct {
	relayState
	rows           []*row              // committed, in id order
	parked         []parkedTransaction // in (Counter, LastID) order
	publishedSlots [slots]publishedSlot
	currentSlot    int
	paused         bool
	lastID         int64 // the sequence
	nextXid        uint64

	// Only the checks read these.
	committed, discarded []*transaction
}

// database is one Postgres server with the outbox's schema.
type database struct {
	contents
	server   engine.Server
	systemID int64
	xmax     uint64 // one above the highest finished xid
	writers  []*writer
	past     []contents // after each commit
	downTill time.Time
}

func newDatabase(firstXid uint64) *database {
	db := &database{server: engine.Server{StartedAt: 1, Table: 1}, systemID: 1, xmax: firstXid}
	db.nextXid = firstXid
	db.mirror.Snapshot = cursor.Snapshot{Xmin: 1, Xmax: 1}
	db.past = []contents{db.contents}
	return db
}

// write runs a transaction, which takes an xid and has no effect if it fails.
func (db *database) write(change func() error) error {
	before := db.contents
	err := change()
	if err != nil {
		db.contents = before
	}
	db.finish(db.drawXid())
	db.past = append(db.past, db.contents)
	return err
}

func (db *database) drawXid() uint64 {
	db.nextXid++
	return db.nextXid - 1
}

func (db *database) finish(xid uint64) { db.xmax = max(db.xmax, xid+1) }

// snapshot is pg_current_snapshot, which does not list the xids above the highest finished one.
func (db *database) snapshot() cursor.Snapshot {
	s := cursor.Snapshot{Xmin: db.xmax, Xmax: db.xmax}
	for _, w := range db.writers {
		if w.xid != 0 && w.xid < db.xmax {
			s.Xmin, s.Running = min(s.Xmin, w.xid), append(s.Running, w.xid)
		}
	}
	slices.Sort(s.Running)
	return s
}

type xidSet func(xid uint64) bool

func unfinished(s cursor.Snapshot) xidSet {
	return func(xid uint64) bool { return xid >= s.Xmax || slices.Contains(s.Running, xid) }
}

func (db *database) finishedSince(s cursor.Snapshot) xidSet {
	then, now := unfinished(s), unfinished(db.snapshot())
	return func(xid uint64) bool { return then(xid) && !now(xid) }
}

func among(xids cursor.Xids) xidSet {
	return func(xid uint64) bool {
		return slices.ContainsFunc(xids, func(r cursor.XidRange) bool { return r.First <= xid && xid <= r.Last })
	}
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

// byXid returns the rows of some xids with ids in (after, upto], in (xid, id) order.
func byXid(rows []*row, xids xidSet, after, upto int64) []*row {
	found := filter(rows, func(r *row) bool { return r.ID > after && r.ID <= upto && xids(r.Tx.Xid) })
	slices.SortFunc(found, func(a, b *row) int { return cmp.Or(cmp.Compare(a.Tx.Xid, b.Tx.Xid), cmp.Compare(a.ID, b.ID)) })
	return found
}

// limited stops at the row limit, or with the row that reaches the byte limit.
func limited(rows []*row, limits cursor.Limits) (events []cursor.Event) {
	var bytes int64
	for _, r := range rows {
		if len(events) >= limits.Rows || bytes >= limits.Bytes {
			break
		}
		events, bytes = append(events, r.Event), bytes+int64(r.Size)
	}
	return events
}

func spansOf(rows []*row) (spans []cursor.Span) {
	for _, r := range rows {
		i := slices.IndexFunc(spans, func(s cursor.Span) bool { return s.Tx == r.Tx })
		if i < 0 {
			i, spans = len(spans), append(spans, cursor.Span{Tx: r.Tx})
		}
		spans[i].LastID = max(spans[i].LastID, r.ID)
		spans[i].Events++
		spans[i].Bytes += int64(r.Size)
	}
	return spans
}

func (db *database) above(id int64) []*row {
	i, _ := slices.BinarySearchFunc(db.rows, id+1, func(r *row, id int64) int { return cmp.Compare(r.ID, id) })
	return db.rows[i:]
}

func (db *database) inSlot(slot int) []*row {
	return filter(db.rows, func(r *row) bool { return r.slot == slot })
}

func (db *database) hasAnchor(at cursor.Cursor) bool {
	rows := db.above(at.LastID - 1)
	return at.LastID == 0 || len(rows) > 0 && rows[0].ID == at.LastID && rows[0].UUID == at.Anchor || db.mirror.Anchor == at.Anchor
}

// openRead is the statements with which each read begins.
func (db *database) openRead(from cursor.Cursor, limits cursor.Limits) engine.Reading {
	window := limited(db.above(from.LastID), limits)
	return engine.Reading{Server: db.server, Anchored: db.hasAnchor(from), Snapshot: db.snapshot(), At: time.Now(),
		Floor: from.Floor, Window: window, Recycle: func() { clear(window) }}
}

func (db *database) raiseFloor(floor int64) int64 {
	for _, r := range byXid(db.rows, unfinished(db.snapshot()), floor, math.MaxInt64) {
		floor = max(floor, r.ID)
	}
	return floor
}

// pending returns the rows of the transactions that the mirror has not passed.
func (db *database) pending() []*row {
	unseen := unfinished(db.mirror.Snapshot)
	pending := map[cursor.Tx]bool{}
	for _, r := range db.rows {
		if r.ID > db.mirror.LastID || r.ID > db.mirror.Floor && unseen(r.Tx.Xid) {
			pending[r.Tx] = true
		}
	}
	return filter(db.rows, func(r *row) bool { return pending[r.Tx] })
}

func (db *database) slotIsPublished(slot int) bool {
	return !slices.ContainsFunc(db.pending(), func(r *row) bool { return r.slot == slot })
}

// slotIsLocked reports whether an open transaction has written to a slot.
func (db *database) slotIsLocked(slot int) bool {
	return slices.ContainsFunc(db.writers, func(w *writer) bool {
		return slices.ContainsFunc(w.rows, func(r *row) bool { return r.slot == slot })
	})
}

func (db *database) parkedRows() (rows []*row) {
	for _, p := range db.parked {
		rows = append(rows, p.rows...)
	}
	return rows
}

func (db *database) updateParked(change func(*parkedTransaction)) {
	db.parked = slices.Clone(db.parked)
	for i := range db.parked {
		change(&db.parked[i])
	}
}

// setMirror is outbox.mirror.
func (db *database) setMirror(c cursor.Checkpoint) error {
	if c.Counter > db.mirror.Counter {
		if !slices.Contains(db.marks[:], c.Mark) || c.LastID > db.mirror.LastID && !db.hasAnchor(c.Cursor) {
			return engine.ErrHistoryChanged
		}
		kept := filter(db.parked, func(p parkedTransaction) bool {
			return p.releaseCounter <= db.mirror.Counter || p.releaseCounter > c.Counter
		})
		if len(kept) < len(db.parked) {
			db.parked, db.oldestCounter = kept, c.Counter
		}
	}
	db.mirror = cursor.Checkpoint{Counter: c.Counter, Cursor: c.Cursor}
	return nil
}

func (db *database) recordIntent(intent engine.Intent) error {
	if db.marks[1] != intent.LastMark {
		return engine.ErrHistoryChanged
	}
	db.marks = [2]uuid.UUID{intent.CommittedMark, intent.NextMark}
	return nil
}
