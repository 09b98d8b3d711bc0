package engine

import (
	"context"
	"iter"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// Store is the Postgres side. Each method is one transaction, named after the
// SQL function that does it. Those that take a lease fail with [ErrLeaseLost]
// once another has been acquired.
type Store interface {
	// Acquire takes the lease if it is free or the holder's own, and returns the state either way.
	Acquire(ctx context.Context, claim Claim) (State, error)
	// Renew extends or gives up the lease, and mirrors the checkpoint if it is newer.
	Renew(ctx context.Context, lease uuid.UUID, renewal Renewal) (Requests, error)
	HasAnchor(ctx context.Context, at cursor.Cursor) (bool, error)
	// Fork forgets the identity.
	Fork(ctx context.Context, lease uuid.UUID) error
	// Settle makes from the mirror, confirms the intents that it has reached and undoes the others.
	Settle(ctx context.Context, lease uuid.UUID, from cursor.Checkpoint, nextMark uuid.UUID, as Identity) error
	// CountStranded counts rows that look published only because their sequence was set back.
	CountStranded(ctx context.Context) (int64, error)

	// HasNews reports whether a transaction with events has committed since a
	// snapshot, and the present one. It may take as long as wait to say no.
	HasNews(ctx context.Context, since cursor.Snapshot, floor int64, wait time.Duration) (bool, cursor.Snapshot, error)
	// ReadTip fills in Window and LateRows.
	ReadTip(ctx context.Context, from cursor.Cursor, limits cursor.Limits) (Reading, error)
	// ReadBacklog fills in Window and Late. With recovered set it takes the
	// cursor's snapshot to be from any cluster, and raises Floor.
	ReadBacklog(ctx context.Context, from cursor.Cursor, limits cursor.Limits, recovered bool) (Reading, error)
	// ReadAround sums up two selections, of the rows on either side of a window.
	ReadAround(ctx context.Context, below, above Selection) (Around, error)
	// ReadRows returns rows in (xid, id) order.
	ReadRows(ctx context.Context, table Table, rows Selection, limits cursor.Limits) ([]cursor.Event, error)

	// Park copies transactions to the parked table.
	Park(ctx context.Context, intent Intent, parked []Parked) error
	// BeginRelease fails with [ErrParkedChanged] unless the parked revision is still the given one.
	BeginRelease(ctx context.Context, intent Intent, revision int64, ids []int64) error
	ExplainParked(ctx context.Context, lease uuid.UUID, parked []Parked) error
	// ListParked returns the next parked transactions in (Counter, LastID) order.
	ListParked(ctx context.Context, after Parked, limit int) ([]Parked, error)

	ObserveRing(ctx context.Context, lease uuid.UUID) ([]Slot, error)
	RotateRing(ctx context.Context, lease uuid.UUID, next int) error
	// TruncateSlot does nothing if the slot is in use or holds a pending row.
	TruncateSlot(ctx context.Context, lease uuid.UUID, slot int) error
	Prune(ctx context.Context) (more bool, err error)
	DeliverDue(ctx context.Context) (more bool, err error)
}

// Claim asks for the lease.
type Claim struct {
	Holder   string
	Lease    uuid.UUID
	Term     time.Duration
	Priority int32
	Preempt  bool // ask a holder of lower priority to hand over
}

// Identity names a publisher. ID is zero until a checkpoint has been committed under it.
type Identity struct {
	Name    string
	ID      uuid.UUID
	Cluster string
}

// Server tells one run of one Postgres server, and one incarnation of the table, from all others.
type Server struct {
	StartedAt int64
	Table     uint32
	Standby   bool
}

// State is the relay's row in Postgres, and where it was read.
type State struct {
	Server   Server
	SystemID int64
	Database string
	Source   uuid.UUID

	Lease    uuid.UUID
	Holder   string
	Priority int32

	Identity      Identity
	Marks         []uuid.UUID
	Mirror        cursor.Checkpoint // without a Mark
	OldestCounter int64             // events that an earlier checkpoint counts as pending may be gone
}

// Renewal is what the holder of the lease reports. A Term of zero gives the lease up.
type Renewal struct {
	Term      time.Duration
	Committed *cursor.Checkpoint
	Activity  string
	Fault     string
	Fenced    bool // although it holds the lease
}

// Requests are what operators and standbys ask of the holder.
type Requests struct {
	Paused         bool
	Outranked      bool
	ParkedRevision int64
}

// Reading is what one snapshot shows.
type Reading struct {
	Server   Server
	Anchored bool // the cursor's anchor exists
	Snapshot cursor.Snapshot
	At       time.Time
	Floor    int64

	Window   []cursor.Event // above the cursor's LastID, in id order
	LateRows []cursor.Event // above its Floor and up to its LastID, of transactions that its snapshot does not see
	Late     []cursor.Span  // the same rows, summed up

	// Recycle gives Window's memory back for a later read.
	Recycle func()
}

// Around is the rows of some transactions outside a window.
type Around struct {
	Server       Server
	Below, Above []cursor.Span
}

// Selection is the rows of some xids with ids above After, up to Upto.
type Selection struct {
	Xids        cursor.Xids
	After, Upto int64
}

// Table says where a transaction's rows are.
type Table int

// The tables that hold events.
const (
	Ring Table = iota
	ParkedCopies
)

// Intent announces a Kafka commit that will park or release transactions.
type Intent struct {
	Lease         uuid.UUID
	Counter       int64
	CommittedMark uuid.UUID // of the last checkpoint
	LastMark      uuid.UUID // the last one stored, which Postgres must still have
	NextMark      uuid.UUID // of the checkpoint to come
}

// Parked is a parked transaction. Its LastID names it.
type Parked struct {
	cursor.Span
	Counter int64
	Behind  int64 // the parked transaction that it waits for; 0 if Kafka refused it
	Reason  string
}

// Slot is one partition of the ring.
type Slot struct {
	Number       int
	Current      bool
	Empty        bool
	Age          time.Duration // of its first row
	PublishedFor time.Duration // zero unless it is wholly published
}

// Broker is the Kafka side.
type Broker interface {
	Ping(ctx context.Context) error
	// Open starts a session, which lives no longer than ctx. With transactions
	// it first fences all earlier sessions of the identity, and ends their last transaction.
	Open(ctx context.Context, producer Producer) (Session, error)
}

// Producer describes a session.
type Producer struct {
	Identity Identity // an empty Cluster accepts any, and creates the checkpoint topic
	Source   uuid.UUID
	Timeout  time.Duration // lowered to the broker's maximum
}

// Session is one Kafka client. After any error the only use left is Close.
type Session interface {
	Cluster() string
	Timeout() time.Duration
	// LongestTimeout is the broker's present maximum.
	LongestTimeout(ctx context.Context) (time.Duration, error)
	// LastCheckpoint returns the identity's newest committed checkpoint, or nil.
	LastCheckpoint(ctx context.Context) (*cursor.Checkpoint, error)

	// LookUp prepares Refusal for these events, with one request for all their topics.
	LookUp(ctx context.Context, events iter.Seq[*cursor.Event]) error
	// Refusal says why Kafka will not take an event, or "" if no cause is known.
	// earlier yields the events that are to be sent before it.
	// It fails with [ErrNoLeader] if it knows that the event cannot be sent for now.
	Refusal(ctx context.Context, event *cursor.Event, earlier iter.Seq[*cursor.Event]) (string, error)
	// Recheck makes Refusal ask Kafka again.
	Recheck()

	// Send adds events to the open transaction, and opens one if need be. It skips erased ones.
	// It uses the events' memory until the next Commit, or the second Dispatch.
	Send(ctx context.Context, events []cursor.Event) error
	// Dispatch sets what was sent on its way, and waits until Kafka has taken what the last Dispatch did.
	Dispatch(ctx context.Context) error
	// Scattered reports whether the last events went to very many partitions. It is only a hint.
	Scattered() bool
	// Commit commits what was sent, with the checkpoint. An error leaves the outcome unknown.
	Commit(ctx context.Context, checkpoint cursor.Checkpoint) error
	// Rest waits until Kafka can start the next transaction without delay.
	Rest(ctx context.Context) error
	// Close aborts an open transaction if it quickly can.
	Close()
}
