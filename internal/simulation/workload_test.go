package simulation

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const maxEventSize = 20

var (
	topics = []string{"orders", "payments", "mail"}
	keys   = [][]byte{nil, {}, []byte("a"), []byte("b"), []byte("c"), []byte("d"), []byte("e"), []byte("f")}
)

// writer is an application's open transaction.
type writer struct {
	*transaction
	xid       uint64 // 0 until it writes
	createdAt int64
	rows      []*row
	stamina   float64 // its chance to stay open when its turn comes
}

// work takes one step of one writer.
func (w *world) work(db *database) {
	switch {
	case w.chance(0.03):
		w.deliverDue(db)
		return
	case w.chance(0.03):
		// Unrelated transactions, enough of them to split a range of xids.
		db.nextXid += uint64(w.rand.IntN(2000))
		db.finish(db.drawXid())
	case len(db.writers) == 0 || len(db.writers) < w.maxWriters && w.chance(0.5):
		db.writers = append(db.writers, &writer{transaction: w.newTransaction(db), createdAt: w.timestamp(), stamina: pick(w, 0, 0.3, 0.6, 0.9)})
	}
	if len(db.writers) == 0 {
		return
	}
	open := pick(w, db.writers...)
	if open.xid == 0 {
		// It updates its business rows first, so xids and ids are drawn in different orders.
		if open.xid = db.drawXid(); w.chance(0.5) {
			return
		}
	}
	for range pick(w, w.bursts...) {
		w.enqueue(db, open)
	}
	if !w.chance(open.stamina) || len(open.rows) >= 24 {
		w.end(db, open, w.chance(0.9))
	}
}

// deliverDue writes what outbox.deliver_due does: several transactions that share an xid.
func (w *world) deliverDue(db *database) {
	xid := db.drawXid()
	for range 3 {
		due := &writer{transaction: w.newTransaction(db), xid: xid, createdAt: w.timestamp()}
		w.enqueue(db, due)
		w.commitRows(db, due)
	}
	db.finish(xid)
	db.past = append(db.past, db.contents)
}

// timestamp never repeats.
func (w *world) timestamp() int64 {
	w.lastTimestamp = max(w.lastTimestamp+1, time.Now().UnixMicro())
	return w.lastTimestamp
}

func (w *world) enqueue(db *database, open *writer) {
	db.lastID++
	var id uuid.UUID
	binary.BigEndian.PutUint32(id[:], uint32(open.number))
	binary.BigEndian.PutUint32(id[4:], uint32(len(open.rows)))
	r := &row{slot: db.currentSlot, Event: cursor.Event{
		ID: db.lastID, Tx: cursor.Tx{Xid: open.xid, CreatedAt: open.createdAt}, UUID: id,
		Size: w.rand.Int32N(maxEventSize + 1), Partition: -1, Topic: pick(w, topics...), Key: pick(w, keys...)}}
	if len(open.rows) == 0 {
		open.enqueuedAt = w.timestamp()
	}
	open.rows = append(open.rows, r)
}

func (w *world) end(db *database, open *writer, commit bool) {
	db.writers = filter(db.writers, func(other *writer) bool { return other != open })
	db.finish(open.xid)
	if len(open.rows) == 0 {
		return
	}
	w.countIf(!commit, rolledBack)
	if commit {
		w.commitRows(db, open)
		db.past = append(db.past, db.contents)
	}
}

func (w *world) commitRows(db *database, open *writer) {
	open.events, open.committedAt = open.rows, w.timestamp()
	db.rows = slices.Concat(db.rows, open.rows)
	slices.SortFunc(db.rows, func(a, b *row) int { return cmp.Compare(a.ID, b.ID) })
	db.committed = append(slices.Clip(db.committed), open.transaction)
	w.logf("T%d commits: xid %d, %d events, ids %d to %d", open.number, open.xid, len(open.rows), open.rows[0].ID, open.rows[len(open.rows)-1].ID)
}

// operate does one thing that an operator can.
func (w *world) operate(db *database) {
	settled := filter(db.parked, func(p parkedTransaction) bool { return p.releaseCounter == 0 && p.Counter <= db.mirror.Counter })
	switch {
	case len(settled) > 0 && w.chance(0.5):
		w.discard(db, pick(w, settled[0], pick(w, settled...)))
	case db.paused || w.chance(0.3):
		w.setPaused(db, !db.paused)
	default:
		w.retry(db)
	}
}

func (w *world) operatorWrite(db *database, change func()) {
	_ = db.write(func() error { change(); return nil })
}

func (w *world) setPaused(db *database, to bool) {
	w.countIf(to, paused)
	w.logf("paused: %v", to)
	w.operatorWrite(db, func() { db.paused = to })
}

func (w *world) retry(db *database) {
	w.count(retried)
	w.logf("retry")
	w.operatorWrite(db, func() { db.parkedRevision++ })
}

func (w *world) discard(db *database, gone parkedTransaction) {
	t := w.transactionOf(&gone.rows[0].Event)
	w.count(discarded)
	w.logf("discard T%d", t.number)
	t.discarded = true
	w.operatorWrite(db, func() {
		db.parked = filter(db.parked, func(p parkedTransaction) bool { return p.LastID != gone.LastID })
		db.oldestCounter = max(db.oldestCounter, gone.Counter)
		db.discarded = append(slices.Clip(db.discarded), t)
		db.parkedRevision++
	})
}

// changeRule makes a topic refuse more, or less.
func (w *world) changeRule() {
	topic := pick(w, topics...)
	w.kafka.rules[topic] = pick(w, rule{}, rule{}, rule{missing: true}, rule{maxSize: maxEventSize/2 + w.rand.Int32N(maxEventSize/2)})
	w.logf("%s: %+v", topic, w.kafka.rules[topic])
}
