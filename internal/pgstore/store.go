// Package pgstore is the relay's Postgres side: it runs the statements of
// sql/relay, most of which call a function of the same name in the schema.
package pgstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// SchemaVersion is the oldest schema that this relay runs on.
const SchemaVersion = 7

// A connection that has gone silent is given up after the timeout for its kind of work.
const (
	quick = 5 * time.Second  // a few rows
	batch = 30 * time.Second // a bounded read
	bulk  = 10 * time.Minute // work that grows with a transaction or the backlog
)

var (
	schemaVersionSQL    = statement("schema_version")
	serverSQL           = statement("server")
	acquireSQL          = statement("acquire")
	endStuckBackendsSQL = statement("end_stuck_backends")
	renewSQL            = statement("renew")
	noteFencingSQL      = statement("note_fencing")
	hasAnchorSQL        = statement("has_anchor")
	forkSQL             = statement("fork")
	settleSQL           = statement("settle")
	countStrandedSQL    = statement("count_stranded")
)

// Store implements [engine.Store].
type Store struct {
	pool *pgxpool.Pool
	// ring is shared by our reads, so that a truncation, which never queues for its lock, can get between them.
	ring sync.RWMutex
	// checked is set while the schema is known to be recent enough.
	checked bool
	// sweeps belongs to a term's chores, which run one at a time.
	sweeps sweeps
}

// New returns a store that borrows connections from pool.
func New(pool *pgxpool.Pool) *Store { return &Store{pool: pool} }

// run sends a whole transaction at once, so that a relay that freezes holds no lock.
func (s *Store) run(ctx context.Context, timeout time.Duration, calls ...call) error {
	return s.send(ctx, timeout, slices.Concat([]call{begin}, calls, []call{commit})...)
}

func (s *Store) send(ctx context.Context, timeout time.Duration, calls ...call) error {
	return withConn(ctx, s.pool, timeout, func(ctx context.Context, conn *pgx.Conn) error { return pipeline(ctx, conn, calls...) })
}

func askServer(server *engine.Server) call {
	return ask(serverSQL).each(func(row pgx.Rows) error {
		var started time.Time
		err := row.Scan(&started, &server.Table, &server.Standby)
		server.StartedAt = started.UnixMicro()
		return err
	})
}

// Acquire implements [engine.Store].
func (s *Store) Acquire(ctx context.Context, claim engine.Claim) (engine.State, error) {
	var state engine.State
	s.sweeps = sweeps{} // this may be another server
	if !s.checked {
		if err := s.checkSetUp(ctx); err != nil {
			return state, err
		}
	}
	mirror, snapshot := &state.Mirror, ""
	err := s.run(ctx, quick, askServer(&state.Server),
		ask(acquireSQL, claim.Holder, claim.Lease, claim.Priority, claim.Preempt, claim.Term).into(
			&state.Database, &state.SystemID, &state.Source, &state.Lease, &state.Holder, &state.Priority,
			&state.Identity.Name, &state.Identity.ID, &state.Identity.Cluster, &state.Marks, &state.OldestCounter,
			&mirror.Counter, &mirror.LastID, &snapshot, &mirror.Floor, &mirror.Anchor, &mirror.ReadAt, &mirror.SystemID))
	s.checked = err == nil && state.Lease != claim.Lease
	if state.Lease == claim.Lease || errors.Is(err, context.DeadlineExceeded) {
		// A failure here leaves only what the next acquisition tries to end again.
		_ = s.run(ctx, quick, ask(endStuckBackendsSQL, label))
	}
	if err != nil {
		return state, err
	}
	return state, mirror.Snapshot.UnmarshalText([]byte(snapshot))
}

func (s *Store) checkSetUp(ctx context.Context) error {
	var version int
	var server engine.Server
	switch err := s.run(ctx, quick, ask(schemaVersionSQL).into(&version), askServer(&server)); {
	case err != nil:
		return err
	case server.Standby:
		return &engine.Fault{Err: errors.New("the database URL reaches a standby"), Remedy: usePrimary}
	case version < SchemaVersion:
		return &engine.Fault{Err: fmt.Errorf("the outbox schema has version %d, and this relay needs %d", version, SchemaVersion), Remedy: migrate}
	}
	return nil
}

// Renew implements [engine.Store].
func (s *Store) Renew(ctx context.Context, lease uuid.UUID, renewal engine.Renewal) (engine.Requests, error) {
	var requests engine.Requests
	var checkpoint any
	if renewal.Committed != nil {
		checkpoint = string(renewal.Committed.Encode())
	}
	calls := []call{ask(renewSQL, lease, renewal.Term, checkpoint, renewal.Activity, renewal.Fault).
		into(&requests.Paused, &requests.Outranked, &requests.ParkedRevision)}
	if renewal.Fenced {
		calls = append(calls, ask(noteFencingSQL))
	}
	err := s.run(ctx, bulk, calls...)
	return requests, err
}

// HasAnchor implements [engine.Store].
func (s *Store) HasAnchor(ctx context.Context, at cursor.Cursor) (found bool, err error) {
	err = s.run(ctx, quick, ask(hasAnchorSQL, at.LastID, at.Anchor).into(&found))
	return found, err
}

// Fork implements [engine.Store].
func (s *Store) Fork(ctx context.Context, lease uuid.UUID) error {
	return s.run(ctx, quick, ask(forkSQL, lease))
}

// Settle implements [engine.Store].
func (s *Store) Settle(ctx context.Context, lease uuid.UUID, from cursor.Checkpoint, nextMark uuid.UUID, as engine.Identity) error {
	return s.run(ctx, bulk, ask(settleSQL, lease, string(from.Encode()), nextMark, as.Name, as.ID, as.Cluster))
}

// CountStranded implements [engine.Store].
func (s *Store) CountStranded(ctx context.Context) (count int64, err error) {
	err = s.run(ctx, bulk, ask(countStrandedSQL).into(&count))
	return count, err
}
