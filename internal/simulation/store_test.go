package simulation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// store is a relay's view of its database. Each method follows the SQL function of the same name.
type store struct{ *process }

var errDuplicateKey = errors.New("duplicate key in outbox.parked_transactions")

func read[T any](ctx context.Context, s store, name string, query func() T) (T, error) {
	return call(ctx, s.process, request{name: name, downTill: &s.db.downTill}, func() (T, error) { return query(), nil })
}

func write[T any](ctx context.Context, s store, name string, change func() (T, error)) (T, error) {
	return call(ctx, s.process, request{name: name, downTill: &s.db.downTill, writes: true}, func() (result T, err error) {
		err = s.db.write(func() error {
			result, err = change()
			return err
		})
		return result, err
	})
}

// leased is a write that starts with outbox.hold_lease.
func leased[T any](ctx context.Context, s store, name string, lease uuid.UUID, change func() (T, error)) (T, error) {
	return write(ctx, s, name, func() (result T, err error) {
		if s.db.lease != lease {
			s.count(deposed)
			return result, engine.ErrLeaseLost
		}
		return change()
	})
}

func (s store) change(ctx context.Context, name string, lease uuid.UUID, change func() error) error {
	_, err := leased(ctx, s, name, lease, func() (none, error) { return none{}, change() })
	return err
}

func (s store) Acquire(ctx context.Context, claim engine.Claim) (engine.State, error) {
	return write(ctx, s, "Acquire", func() (engine.State, error) {
		db := s.db
		if !db.expiresAt.After(time.Now()) || db.holder == claim.Holder {
			db.lease, db.holder, db.priority = claim.Lease, claim.Holder, claim.Priority
			db.expiresAt, db.successor, db.activity = time.Now().Add(claim.Term), "", "recovering"
		} else if claim.Preempt && db.successor == "" && db.lease != uuid.Nil && claim.Priority > db.priority {
			db.successor = claim.Holder
			s.count(preempted)
		}
		return engine.State{Server: db.server, SystemID: db.systemID, Database: "shop",
			Lease: db.lease, Holder: db.holder, Priority: db.priority, Identity: db.identity,
			Marks: slices.Clone(db.marks[:]), Mirror: db.mirror, OldestCounter: db.oldestCounter}, nil
	})
}

func (s store) Renew(ctx context.Context, lease uuid.UUID, renewal engine.Renewal) (engine.Requests, error) {
	return leased(ctx, s, "Renew", lease, func() (engine.Requests, error) {
		db := s.db
		if c := renewal.Committed; c != nil && c.Counter > db.mirror.Counter {
			if err := db.setMirror(*c); err != nil {
				return engine.Requests{}, err
			}
		}
		db.expiresAt, db.activity, db.fault = time.Now().Add(renewal.Term), renewal.Activity, renewal.Fault
		if renewal.Term == 0 {
			if db.lease = uuid.Nil; db.successor != "" {
				db.holder, db.successor, db.expiresAt = db.successor, "", time.Now().Add(time.Second)
			}
		}
		return engine.Requests{Paused: db.paused, Outranked: db.successor != "", ParkedRevision: db.parkedRevision}, nil
	})
}

func (s store) HasAnchor(ctx context.Context, at cursor.Cursor) (bool, error) {
	return read(ctx, s, "HasAnchor", func() bool { return s.db.hasAnchor(at) })
}

func (s store) Fork(ctx context.Context, lease uuid.UUID) error {
	return s.change(ctx, "Fork", lease, func() error {
		s.db.identity.ID = uuid.Nil
		s.noteFork(s.db)
		return nil
	})
}

func (s store) Settle(ctx context.Context, lease uuid.UUID, from cursor.Checkpoint, nextMark uuid.UUID, as engine.Identity) error {
	return s.change(ctx, "Settle", lease, func() error {
		db := s.db
		if from.Counter < db.mirror.Counter {
			if from.Counter < db.oldestCounter {
				return engine.ErrHistoryChanged
			}
			db.publishedSlots = [slots]publishedSlot{}
			s.count(rewound)
		}
		if err := db.setMirror(from); err != nil {
			return err
		}
		db.updateParked(func(p *parkedTransaction) {
			if p.releaseCounter > from.Counter {
				p.releaseCounter = 0
				s.count(releaseUndone)
			}
			if p.Counter > from.Counter {
				s.count(parkingUndone)
			}
		})
		db.parked = filter(db.parked, func(p parkedTransaction) bool { return p.Counter <= from.Counter })
		db.marks, db.identity = [2]uuid.UUID{from.Mark, nextMark}, as
		return nil
	})
}

// CountStranded finds none, because no modelled restore sets the sequence back.
func (s store) CountStranded(ctx context.Context) (int64, error) {
	return read(ctx, s, "CountStranded", func() int64 { return 0 })
}

func (s store) HasNews(ctx context.Context, since cursor.Snapshot, floor int64, _ time.Duration) (bool, cursor.Snapshot, error) {
	var news bool
	now, err := read(ctx, s, "HasNews", func() cursor.Snapshot {
		finished := s.db.finishedSince(since)
		news = slices.ContainsFunc(s.db.above(floor), func(r *row) bool { return finished(r.Tx.Xid) })
		return s.db.snapshot()
	})
	return news, now, err
}

func (s store) ReadTip(ctx context.Context, from cursor.Cursor, limits cursor.Limits) (engine.Reading, error) {
	return read(ctx, s, "ReadTip", func() engine.Reading {
		reading := s.db.openRead(from, limits)
		reading.LateRows = limited(byXid(s.db.rows, s.db.finishedSince(from.Snapshot), from.Floor, from.LastID), limits)
		s.countIf(len(reading.LateRows) > 0, lateCommit)
		return reading
	})
}

func (s store) ReadBacklog(ctx context.Context, from cursor.Cursor, limits cursor.Limits, recovered bool) (engine.Reading, error) {
	return read(ctx, s, "ReadBacklog", func() engine.Reading {
		db := s.db
		reading, late := db.openRead(from, limits), db.finishedSince(from.Snapshot)
		if recovered {
			reading.Floor, late = db.raiseFloor(from.Floor), unfinished(from.Snapshot)
		}
		s.countIf(reading.Floor > from.Floor, floorRaised)
		reading.Late = spansOf(byXid(db.rows, late, from.Floor, from.LastID))
		return reading
	})
}

func (s store) ReadAround(ctx context.Context, below, above engine.Selection) (engine.Around, error) {
	return read(ctx, s, "ReadAround", func() engine.Around {
		around := engine.Around{Server: s.db.server,
			Below: spansOf(byXid(s.db.rows, among(below.Xids), below.After, below.Upto)),
			Above: spansOf(byXid(s.db.rows, among(above.Xids), above.After, above.Upto))}
		s.countIf(len(around.Above) > 0, straddled)
		return around
	})
}

func (s store) ReadRows(ctx context.Context, table engine.Table, rows engine.Selection, limits cursor.Limits) ([]cursor.Event, error) {
	return read(ctx, s, "ReadRows", func() []cursor.Event {
		from := s.db.rows
		if table == engine.ParkedCopies {
			from = s.db.parkedRows()
		}
		s.countIf(rows.After > 0, streamed)
		return limited(byXid(from, among(rows.Xids), rows.After, rows.Upto), limits)
	})
}

func inParkedOrder(a, b engine.Parked) int {
	return cmp.Or(cmp.Compare(a.Counter, b.Counter), cmp.Compare(a.LastID, b.LastID))
}

func (s store) Park(ctx context.Context, intent engine.Intent, parked []engine.Parked) error {
	return s.change(ctx, "Park", intent.Lease, func() error {
		db := s.db
		if err := db.recordIntent(intent); err != nil {
			return err
		}
		var added []parkedTransaction
		for _, p := range parked {
			p.Counter = intent.Counter
			rows := filter(db.rows, func(r *row) bool { return r.Tx == p.Tx })
			if int64(len(rows)) != p.Events {
				return engine.ErrHistoryChanged
			}
			if slices.ContainsFunc(db.parked, func(other parkedTransaction) bool { return other.LastID == p.LastID }) {
				return errDuplicateKey
			}
			added = append(added, parkedTransaction{Parked: p, rows: rows})
		}
		db.parked = slices.Concat(db.parked, added)
		slices.SortFunc(db.parked, func(a, b parkedTransaction) int { return inParkedOrder(a.Parked, b.Parked) })
		for _, p := range added {
			s.checkParking(p)
		}
		return nil
	})
}

func (s store) BeginRelease(ctx context.Context, intent engine.Intent, revision int64, ids []int64) error {
	return s.change(ctx, "BeginRelease", intent.Lease, func() error {
		if err := s.db.recordIntent(intent); err != nil {
			return err
		}
		if s.db.parkedRevision != revision {
			s.count(releaseRefused)
			return engine.ErrParkedChanged
		}
		s.count(released)
		s.db.updateParked(func(p *parkedTransaction) {
			if slices.Contains(ids, p.LastID) {
				p.releaseCounter = intent.Counter
			}
		})
		return nil
	})
}

func (s store) ExplainParked(ctx context.Context, lease uuid.UUID, parked []engine.Parked) error {
	return s.change(ctx, "ExplainParked", lease, func() error {
		s.db.updateParked(func(p *parkedTransaction) {
			if i := slices.IndexFunc(parked, func(now engine.Parked) bool { return now.LastID == p.LastID }); i >= 0 {
				p.Behind, p.Reason = parked[i].Behind, parked[i].Reason
			}
		})
		return nil
	})
}

func (s store) ListParked(ctx context.Context, after engine.Parked, limit int) ([]engine.Parked, error) {
	return read(ctx, s, "ListParked", func() (page []engine.Parked) {
		for _, p := range s.db.parked {
			if inParkedOrder(p.Parked, after) > 0 && len(page) < limit {
				page = append(page, p.Parked)
			}
		}
		return page
	})
}

func (s store) ObserveRing(ctx context.Context, lease uuid.UUID) ([]engine.Slot, error) {
	return leased(ctx, s, "ObserveRing", lease, func() (ring []engine.Slot, err error) {
		db := s.db
		for number := range slots {
			rows, seen := db.inSlot(number), &db.publishedSlots[number]
			slot := engine.Slot{Number: number, Current: number == db.currentSlot, Empty: len(rows) == 0}
			var newest int64
			if !slot.Empty {
				if slot.Age = time.Since(time.UnixMicro(rows[0].Tx.CreatedAt)); !slot.Current {
					newest = rows[len(rows)-1].ID
				}
			}
			if seen.newestID != newest {
				*seen = publishedSlot{}
			}
			if seen.newestID != 0 {
				slot.PublishedFor = time.Since(seen.since)
			} else if newest != 0 && !db.slotIsLocked(number) && db.slotIsPublished(number) {
				*seen = publishedSlot{newest, db.mirror.Counter, time.Now()}
			}
			ring = append(ring, slot)
		}
		return ring, nil
	})
}

func (s store) RotateRing(ctx context.Context, lease uuid.UUID, next int) error {
	return s.change(ctx, "RotateRing", lease, func() error {
		s.db.currentSlot = next
		return nil
	})
}

func (s store) TruncateSlot(ctx context.Context, lease uuid.UUID, slot int) error {
	return s.change(ctx, "TruncateSlot", lease, func() error {
		db := s.db
		rows, seen := db.inSlot(slot), db.publishedSlots[slot]
		if len(rows) > 0 && seen.newestID == rows[len(rows)-1].ID &&
			slot != db.currentSlot && !db.slotIsLocked(slot) && db.slotIsPublished(slot) {
			s.truncate(slot)
		}
		return nil
	})
}

func (s store) truncate(slot int) {
	db := s.db
	s.checkTruncation(db, db.inSlot(slot))
	db.rows = filter(db.rows, func(r *row) bool { return r.slot != slot })
	db.oldestCounter = max(db.oldestCounter, db.publishedSlots[slot].counter)
	db.publishedSlots[slot] = publishedSlot{}
}

// Prune has nothing to do: what it deletes is not modelled.
func (store) Prune(context.Context) (bool, error) { return false, nil }

// DeliverDue has nothing to do: the workload writes rows of the shape that it would.
func (store) DeliverDue(context.Context) (bool, error) { return false, nil }
