package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/engine"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var stateSQL = sqlfiles.Statement("admin/state")

// State says who publishes the outbox, and how far the database knows that it has come.
type State struct {
	// These are zero until a relay has stored them. Identity stays zero in at-least-once mode.
	Name, KafkaCluster string
	Identity, Source   uuid.UUID

	LastID   int64
	Snapshot string
	Floor    int64

	ForkedAt *time.Time
	Database string
}

// ReadState returns the state as it is now.
func ReadState(ctx context.Context, pool *pgxpool.Pool) (State, error) {
	rows, _ := pool.Query(ctx, stateSQL) // rows carries the error
	return pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[State])
}

// RelayName is the name that a relay configured with name would publish under.
func (s State) RelayName(name string) string {
	return cmp.Or(name, s.Name, engine.DefaultName(s.Database))
}

// Established reports whether Kafka must hold a checkpoint of this outbox.
func (s State) Established() bool { return s.Identity != uuid.Nil }
