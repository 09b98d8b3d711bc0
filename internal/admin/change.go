package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/pgstore"
)

const (
	pollEvery = 100 * time.Millisecond
	// settleWithin is ample for a running relay to finish a commit and mirror it.
	settleWithin = 5 * time.Second
)

// These mean that the relay was in the way: in doubt, lock not available, serialization failure, deadlock.
var passingStates = []string{"OX005", "55P03", "40001", "40P01"}

// change runs a statement that returns one value, and tries again while the
// relay is in its way. It commits by itself, so no lock waits on this process.
func change[T any](ctx context.Context, pool *pgxpool.Pool, sql string, args ...any) (result T, err error) {
	deadline := time.Now().Add(settleWithin)
	for {
		result, err = pgstore.One(ctx, pool, pgx.RowTo[T], sql, args...)
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		if !refused || !slices.Contains(passingStates, refusal.Code) || time.Now().After(deadline) {
			return result, err
		}
		time.Sleep(pollEvery) // the next query notices if ctx has ended
	}
}

// RepairCheckpoint has the next relay go on from the mirror under a new identity. It returns the mirror's last id.
func RepairCheckpoint(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	return change[int64](ctx, pool, "SELECT outbox.restart_from_mirror()")
}

// RepairIDs renumbers the events whose ids came from a sequence that was set back. It returns how many it moved.
func RepairIDs(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	return change[int64](ctx, pool, "SELECT outbox.renumber_stranded()")
}
