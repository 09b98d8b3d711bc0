package cursor

import (
	"cmp"
	"math/bits"
	"slices"
)

// goldenRatio is 2^64 over it, and scatters neighbouring numbers.
const goldenRatio = 0x9E3779B97F4A7C15

// Group sorts rows, given in id order, into transactions in the order of their highest ids. It does so in place.
func Group(rows []Event) []Transaction {
	runs := 0
	for i := range rows {
		if i == 0 || rows[i].Tx != rows[i-1].Tx {
			runs++
		}
	}
	// Seen from the end, a transaction first shows with its highest id.
	transactions := make([]Transaction, 0, runs)
	index := make([]int32, 2<<bits.Len(uint(runs))) // a hash table of 1 + each transaction's position; a map costs thrice as much
	places := make([]int32, len(rows))              // first each row's transaction, then where the row belongs
	for i := len(rows) - 1; i >= 0; i-- {
		row := &rows[i]
		if i+1 < len(rows) && rows[i+1].Tx == row.Tx {
			places[i] = places[i+1]
		} else {
			slot := int((row.Tx.Xid^uint64(row.Tx.CreatedAt)<<20)*goldenRatio>>40) & (len(index) - 1)
			for index[slot] != 0 && transactions[index[slot]-1].Tx != row.Tx {
				slot = (slot + 1) & (len(index) - 1)
			}
			if index[slot] == 0 {
				transactions = append(transactions, Transaction{Span: Span{Tx: row.Tx, LastID: row.ID}})
				index[slot] = int32(len(transactions))
			}
			places[i] = index[slot] - 1
		}
		transactions[places[i]].Events++
		transactions[places[i]].Bytes += int64(row.Size)
	}

	next := make([]int32, len(transactions)) // the place of each transaction's next row
	end := int32(len(rows))
	for i := range transactions {
		next[i] = end - int32(transactions[i].Events)
		transactions[i].Rows, end = rows[next[i]:end:end], next[i]
	}
	for i, owner := range places {
		places[i] = next[owner]
		next[owner]++
	}
	for i := range rows {
		for to := places[i]; int(to) != i; to = places[i] {
			rows[i], rows[to] = rows[to], rows[i]
			places[i], places[to] = places[to], to
		}
	}
	slices.Reverse(transactions)
	return transactions
}

// Straddlers remembers the highest ids of transactions that go on beyond the
// last read. Looking them up again for each read would take quadratic time.
type Straddlers map[Tx]int64

// Cut is one read from a backlog. It ends at an id that some transactions straddle.
type Cut struct {
	// LastID is the highest id read.
	LastID int64
	// Window is the rows above the cursor's LastID, grouped.
	Window []Transaction
	// Late sums up the rows below that, of transactions that the cursor's snapshot does not see.
	Late []Span
}

// maxXidGap is where scanning over other transactions' index entries starts to cost more than a new scan.
const maxXidGap = 1024

// Lookup returns the xids whose rows below and above the window [Cut.Finish]
// needs to know. known must have followed every cut since the cursor start.
func (c Cut) Lookup(known Straddlers, start Cursor, now Snapshot) (below, above Xids) {
	avoid := slices.Clone(now.Running)
	for tx, lastID := range known {
		if lastID > c.LastID {
			avoid = append(avoid, tx.Xid)
		}
	}
	var begun []uint64
	all := make([]uint64, 0, len(c.Window)+len(c.Late))
	want := func(tx Tx, mayHaveBegun bool) {
		if lastID, straddled := known[tx]; lastID <= c.LastID {
			if all = append(all, tx.Xid); mayHaveBegun || straddled {
				begun = append(begun, tx.Xid)
			}
		}
	}
	for i := range c.Window {
		// Any other transaction with earlier rows is late now, or has been in a cut since start.
		t := &c.Window[i]
		want(t.Tx, start.Snapshot.Sees(t.Tx.Xid) || t.LastID <= start.Floor)
	}
	for _, late := range c.Late {
		want(late.Tx, true)
	}
	return cover(begun, maxXidGap, avoid), cover(all, maxXidGap, avoid)
}

// Finish returns the transactions to publish, in order, and updates known.
// below and above sum up the rows of the looked-up xids on either side of the
// window. A transaction with rows below comes back without Rows.
//
// One that straddles the cut waits for the read that reaches its highest row.
// Nothing returned here can have been enqueued after it committed.
func (c Cut) Finish(known Straddlers, below, above []Span) []Transaction {
	for _, span := range above {
		known[span.Tx] = span.LastID
	}
	earlier := make(map[Tx]Span, len(below))
	for _, span := range below {
		earlier[span.Tx] = span
	}

	var whole []Transaction
	if len(c.Late) > 0 {
		inWindow := make(map[Tx]bool, len(c.Window))
		for i := range c.Window {
			inWindow[c.Window[i].Tx] = true
		}
		for _, late := range c.Late {
			if !inWindow[late.Tx] && known[late.Tx] <= c.LastID {
				whole = append(whole, Transaction{Span: earlier[late.Tx]})
			}
		}
		slices.SortFunc(whole, func(a, b Transaction) int { return cmp.Compare(a.LastID, b.LastID) })
	}

	kept := c.Window[:0]
	for _, t := range c.Window {
		if known[t.Tx] > c.LastID {
			continue
		}
		if rest, ok := earlier[t.Tx]; ok {
			t.Events += rest.Events
			t.Bytes += rest.Bytes
			t.Rows = nil
		}
		kept = append(kept, t)
	}

	for tx, lastID := range known {
		if lastID <= c.LastID {
			delete(known, tx)
		}
	}
	return slices.Insert(kept, 0, whole...)
}
