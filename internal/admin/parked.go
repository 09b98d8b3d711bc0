package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var listParkedSQL = sqlfiles.Statement("admin/list_parked")

// Parked describes a parked transaction. It holds no key or payload.
type Parked struct {
	// ID is the highest id of its events.
	ID        int64     `json:"id"`
	CreatedAt time.Time `json:"created_at"`
	ParkedAt  time.Time `json:"parked_at"`
	Events    int64     `json:"events"`
	Bytes     int64     `json:"bytes"`
	// Topics are those of its first thousand events.
	Topics []string `json:"topics"`
	// Behind is the parked transaction that it waits for, or 0 if Kafka refused it.
	Behind int64  `json:"behind"`
	Reason string `json:"reason"`
	// Releasing is true while the relay is publishing it.
	Releasing bool `json:"releasing"`
}

// ListParked returns the oldest parked transactions, at most limit.
func ListParked(ctx context.Context, pool *pgxpool.Pool, limit int) ([]Parked, error) {
	rows, _ := pool.Query(ctx, listParkedSQL, limit, nil) // rows carries the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Parked])
}
