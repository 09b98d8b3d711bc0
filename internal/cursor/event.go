// Package cursor holds the rules that decide which events are pending and in
// which order they are published. It does no I/O and reads no clock.
//
// Ids are drawn in one order and committed in another, so no id alone can say
// how far the relay has come. A [Cursor] adds the snapshot of the last read: a
// transaction is pending if it has a row above LastID, or a row above Floor
// and an xid that the snapshot does not see. Transactions are published whole,
// ordered by their highest id.
package cursor

import (
	"cmp"
	"slices"

	"github.com/google/uuid"
)

// Tx names a Postgres transaction. The xid alone can repeat after a restore.
type Tx struct {
	Xid       uint64
	CreatedAt int64 // microseconds since 1970
}

// Event is a row of the outbox. Nil and empty slices differ.
type Event struct {
	ID             int64
	Tx             Tx
	UUID           uuid.UUID
	Size           int32  // what the row counts toward a byte limit
	Partition      int32  // -1 leaves it to the key
	Topic          string // empty once erased
	Key            []byte
	Payload        []byte
	Headers        Headers
	IdempotencyKey []byte
}

// Erased reports whether an operator has blanked the row. It still counts for the cursor.
func (e *Event) Erased() bool { return e.Topic == "" }

// SortByID sorts rows in place, and returns them.
func SortByID(rows []Event) []Event {
	slices.SortFunc(rows, func(a, b Event) int { return cmp.Compare(a.ID, b.ID) })
	return rows
}

// Span sums up rows of one transaction.
type Span struct {
	Tx     Tx
	LastID int64
	Events int64
	Bytes  int64
}

// Transaction is all that one Postgres transaction enqueued.
type Transaction struct {
	Span
	Rows []Event // in id order; nil if they are not in memory
}

// Limits bound a read. It ends at Rows, or with the row that reaches Bytes.
type Limits struct {
	Rows  int
	Bytes int64
}

// Reached reports whether a read that returned rows may have left others out.
func (l Limits) Reached(rows []Event) bool { return len(rows) >= l.Rows || Size(rows) >= l.Bytes }

// Size is what rows count toward a byte limit.
func Size(rows []Event) (bytes int64) {
	for i := range rows {
		bytes += int64(rows[i].Size)
	}
	return bytes
}
