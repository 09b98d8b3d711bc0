package verify

import (
	"cmp"
	"context"
	"time"
)

// A lane is a part of a partition within which order is promised.
type lane uint8

const (
	// mainLane has the events that were never parked.
	mainLane lane = iota
	// transactionLane has one released transaction.
	transactionLane
	// keyLane has one key, so it shows whether anything overtook a parked event of that key.
	keyLane
)

// A place is an event's record, in one lane.
type place struct {
	Entry  entry
	Lane   lane
	LaneID uint64
}

func compareLanes(a, b *place) int {
	return cmp.Or(cmp.Compare(a.Entry.Topic, b.Entry.Topic), cmp.Compare(a.Entry.Partition, b.Entry.Partition),
		cmp.Compare(a.Lane, b.Lane), cmp.Compare(a.LaneID, b.LaneID))
}

func byPlace(a, b *place) int {
	return cmp.Or(compareLanes(a, b), cmp.Compare(a.Entry.Offset, b.Entry.Offset))
}

func (v *verifier) addPlaces(e entry) {
	e.Identity, e.Identity2, e.Content = 0, 0, 0 // takes no room on disk
	if e.Released {
		v.places.add(place{e, transactionLane, uint64(e.HighestID)})
	} else {
		v.places.add(place{e, mainLane, 0})
	}
	if e.Key != 0 && v.topics[e.Topic].hasReleased {
		v.places.add(place{e, keyLane, e.Key})
	}
}

// checkOrder goes through each lane by offset. Within a transaction, ids must
// rise. Between two, falling ids are right if they overlapped, so they make a suspect.
func (v *verifier) checkOrder(ctx context.Context) error {
	var previous place
	var highest entry
	var done int64
	return v.places.each(ctx, func(p place) error {
		if done++; done%1024 == 0 {
			v.Progress("checking order", done, v.places.count)
		}
		e := p.Entry
		switch {
		case done == 1 || compareLanes(&previous, &p) != 0 || e.outranks(&highest):
			highest = e
		case e.HighestID == highest.HighestID || e.HighestID == previous.Entry.HighestID && e.ID < previous.Entry.ID:
			if p.Lane != keyLane { // another lane has the same pair
				v.blame(Reordered, e)
			}
		case p.Lane != keyLane || e.Released || highest.Released:
			v.suspects.add(suspect{Early: highest, Late: e})
		}
		previous = p
		return nil
	})
}

// byKey puts each key's newest record first, and its missing events last.
func byKey(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Key, b.Key),
		cmp.Compare(min(b.Kind, isRecord), min(a.Kind, isRecord)), cmp.Compare(b.At, a.At), cmp.Compare(b.Offset, a.Offset))
}

// checkCompaction judges the missing events of compacted topics. Compaction
// removes a record only for a later one of its key, and a tombstone only after a time.
func (v *verifier) checkCompaction(ctx context.Context) error {
	var newest entry
	return v.keys.each(ctx, func(e entry) error {
		if e.Topic != newest.Topic || e.Key != newest.Key {
			newest = e
		}
		if e.Kind != isEvent {
			return nil
		}
		written := time.UnixMilli(e.At)
		var superseded bool
		switch {
		case newest.Kind == isEvent:
			superseded = time.Since(written) > v.topics[e.Topic].tombstoneLife
		case newest.ID == 0:
			superseded = time.UnixMilli(newest.At).After(written.Add(-clockSkew))
		case newest.outranks(&e):
			superseded = true
		case newest.HighestID != e.HighestID:
			v.suspects.add(suspect{Early: e, Late: newest})
			return nil
		}
		if superseded {
			v.report.Compacted++
		} else {
			v.blame(Lost, e)
		}
		return nil
	})
}
