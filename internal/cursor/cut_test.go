package cursor

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// table is the outbox as a reader sees it, with writers that commit late, roll back and share xids.
type table struct {
	rand    *rand.Rand
	rows    []Event   // committed, in id order
	open    [][]Event // by writer
	lastID  int64
	nextXid uint64
}

func (db *table) snapshot() Snapshot {
	s := Snapshot{Xmin: 1, Xmax: db.nextXid}
	for _, rows := range db.open {
		s.Running = append(s.Running, rows[0].Tx.Xid)
	}
	return s
}

func (db *table) event(tx Tx) Event {
	db.lastID++
	return Event{ID: db.lastID, Tx: tx, Size: db.rand.Int32N(10)}
}

func (db *table) step() {
	switch i, dice := db.rand.IntN(len(db.open)+1), db.rand.IntN(10); {
	case i == len(db.open) && dice == 0:
		// Scheduled events that fall due are transactions of their own with one xid.
		db.rows = append(db.rows, db.event(Tx{db.nextXid, 1}), db.event(Tx{db.nextXid, 2}))
		db.nextXid++
	case i == len(db.open):
		db.open = append(db.open, []Event{db.event(Tx{Xid: db.nextXid})})
		db.nextXid += 1 + uint64(dice/9)*2*maxXidGap
	case dice < 6:
		db.open[i] = append(db.open[i], db.event(db.open[i][0].Tx))
	default:
		db.end(i, dice < 9)
	}
}

func (db *table) end(writer int, commit bool) {
	if commit {
		db.rows = append(db.rows, db.open[writer]...)
		slices.SortFunc(db.rows, func(a, b Event) int { return cmp.Compare(a.ID, b.ID) })
	}
	db.open = slices.Delete(db.open, writer, writer+1)
}

func (db *table) selectRows(after, upto int64, xids func(uint64) bool) []Event {
	return slices.DeleteFunc(slices.Clone(db.rows), func(e Event) bool { return e.ID <= after || e.ID > upto || !xids(e.Tx.Xid) })
}

func anyXid(uint64) bool { return true }

func (s Snapshot) misses(xid uint64) bool { return xid >= s.Xmax || slices.Contains(s.Running, xid) }

func (set Xids) has(xid uint64) bool {
	return slices.ContainsFunc(set, func(r XidRange) bool { return r.First <= xid && xid <= r.Last })
}

// naiveGroup is what [Group] must do.
func naiveGroup(rows []Event) []Transaction {
	transactions := []Transaction{}
	for _, row := range rows {
		var t Transaction
		if i := slices.IndexFunc(transactions, func(t Transaction) bool { return t.Tx == row.Tx }); i >= 0 {
			t = transactions[i]
			transactions = slices.Delete(transactions, i, i+1)
		}
		transactions = append(transactions, Transaction{Span{row.Tx, row.ID, t.Events + 1, t.Bytes + int64(row.Size)}, append(t.Rows, row)})
	}
	return transactions
}

func naiveSpans(rows []Event) (spans []Span) {
	for _, t := range naiveGroup(rows) {
		spans = append(spans, t.Span)
	}
	return spans
}

// Each read must yield exactly the committed, unpublished transactions that end at or below the cut.
func TestCutsPublishEachTransactionOnceWholeAndInOrder(t *testing.T) {
	t.Parallel()
	var late, straddling, remembered, unloaded int
	for seed := range uint64(400) {
		db := &table{rand: rand.New(rand.NewPCG(seed, 0)), nextXid: 1}
		limits := Limits{Rows: 1 + db.rand.IntN(8), Bytes: 1 + db.rand.Int64N(60)}
		at, known, published := Cursor{Snapshot: db.snapshot()}, Straddlers{}, map[Tx]bool{}
		start := at

		for round, more := 0, true; round <= 20 || more; round++ {
			for n := db.rand.IntN(10); round < 20 && n > 0; n-- {
				db.step()
			}
			for round == 20 && len(db.open) > 0 {
				db.end(0, true)
			}
			if db.rand.IntN(10) == 0 {
				start, known = at, Straddlers{} // a restart
			}

			cut := Cut{LastID: at.LastID, Late: naiveSpans(db.selectRows(0, at.LastID, at.Snapshot.misses))}
			var window []Event
			for _, row := range db.selectRows(at.LastID, math.MaxInt64, anyXid) {
				if !limits.Reached(window) {
					window, cut.LastID = append(window, row), row.ID
				}
			}
			more, cut.Window = limits.Reached(window), Group(window)
			require.Equal(t, naiveGroup(window), cut.Window, "seed %d", seed)

			now := db.snapshot()
			begun, xids := cut.Lookup(known, start, now)
			require.False(t, slices.ContainsFunc(now.Running, xids.has), "seed %d: an open writer's rows are scanned", seed)
			for tx, lastID := range known {
				if lastID > cut.LastID && tx.CreatedAt == 0 {
					remembered++
					require.False(t, xids.has(tx.Xid), "seed %d: a known straddler is scanned again", seed)
				}
			}
			got := cut.Finish(known, naiveSpans(db.selectRows(0, at.LastID, begun.has)), naiveSpans(db.selectRows(cut.LastID, math.MaxInt64, xids.has)))

			want := slices.DeleteFunc(naiveGroup(db.rows), func(t Transaction) bool { return published[t.Tx] || t.LastID > cut.LastID })
			for i := range want {
				published[want[i].Tx] = true
				if want[i].Rows[0].ID <= at.LastID {
					want[i].Rows = nil
					unloaded++
				}
			}
			require.Equal(t, want, got, "seed %d, round %d", seed, round)
			late, straddling = late+len(cut.Late), straddling+len(known)
			at = Cursor{LastID: cut.LastID, Snapshot: now}
		}
		require.Len(t, published, len(naiveGroup(db.rows)), "seed %d", seed)
		require.Empty(t, known, "seed %d: straddlers are never forgotten", seed)
	}
	require.Greater(t, min(late, straddling, remembered, unloaded), 100, "the workload misses a case")
}

func TestCoverHoldsAllXidsInTheFewestRanges(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	draw := func(n int) (xids []uint64) {
		for range random.IntN(n) {
			xids = append(xids, 1+random.Uint64N(40))
		}
		return xids
	}
	for range 5000 {
		xids, avoid, gap := draw(15), draw(6), 1+random.Uint64N(6)
		var want Xids
		for _, xid := range slices.Compact(slices.Sorted(slices.Values(xids))) {
			if last := len(want) - 1; last >= 0 && xid-want[last].Last <= gap &&
				!slices.ContainsFunc(avoid, func(a uint64) bool { return want[last].Last < a && a < xid }) {
				want[last].Last = xid
			} else {
				want = append(want, XidRange{xid, xid})
			}
		}
		require.Equal(t, want, cover(xids, gap, avoid), "xids %v, gap %d, avoid %v", xids, gap, avoid)
	}
}

func TestXidsAreWrittenAsAMultirange(t *testing.T) {
	t.Parallel()
	require.Equal(t, "{}", Exactly().String())
	require.Equal(t, "{[3,5],[7,7]}", Exactly(7, 4, 3, 5, 4).String())
}
