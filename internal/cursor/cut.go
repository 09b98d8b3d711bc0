package cursor

import (
	"cmp"
	"slices"
)

// Group sorts rows, given in id order, into transactions in the order of their highest ids.
func Group(rows []Event) []Transaction {
	// Seen from the end, a transaction first shows with its highest id.
	transactions := make([]Transaction, 0, len(rows))
	index := make(map[Tx]int32, len(rows))
	owners := make([]int32, len(rows))
	interleaved := false
	for i := len(rows) - 1; i >= 0; i-- {
		row := &rows[i]
		if i+1 < len(rows) && rows[i+1].Tx == row.Tx {
			owners[i] = owners[i+1]
		} else if owner, seen := index[row.Tx]; seen {
			owners[i], interleaved = owner, true
		} else {
			owners[i] = int32(len(transactions))
			index[row.Tx] = owners[i]
			transactions = append(transactions, Transaction{Span: Span{Tx: row.Tx, LastID: row.ID}})
		}
		transactions[owners[i]].Events++
		transactions[owners[i]].Bytes += int64(row.Size)
	}

	grouped := rows
	if interleaved {
		grouped = make([]Event, len(rows))
	}
	end := int64(len(rows))
	for i := range transactions {
		t := &transactions[i]
		t.Rows = grouped[end-t.Events : end : end]
		end -= t.Events
		if interleaved {
			t.Rows = t.Rows[:0]
		}
	}
	for i := 0; interleaved && i < len(rows); i++ {
		t := &transactions[owners[i]]
		t.Rows = append(t.Rows, rows[i])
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

// Lookup returns the xids whose rows outside the window [Cut.Finish] needs to know.
func (c Cut) Lookup(known Straddlers, now Snapshot) Xids {
	avoid := slices.Clone(now.Running)
	for tx, lastID := range known {
		if lastID > c.LastID {
			avoid = append(avoid, tx.Xid)
		}
	}
	xids := make([]uint64, 0, len(c.Window)+len(c.Late))
	want := func(tx Tx) {
		if known[tx] <= c.LastID {
			xids = append(xids, tx.Xid)
		}
	}
	for i := range c.Window {
		want(c.Window[i].Tx)
	}
	for _, late := range c.Late {
		want(late.Tx)
	}
	return cover(xids, maxXidGap, avoid)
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
