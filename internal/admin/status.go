// Package admin is the Postgres side of what operators do. All of it works
// while no relay runs. The JSON names of its reports are a contract.
package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/pgstore"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var statusSQL = sqlfiles.Statement("admin/status")

// StatusReport is the row of the view outbox.status.
type StatusReport struct {
	// Name is empty until a relay has run.
	Name string `json:"name"`
	// Leader is empty unless a relay holds the lease now.
	Leader string `json:"leader"`
	// Activity is recovering, publishing, paused, stalled or stopped.
	Activity string `json:"activity"`
	// Fault is why the last leader could not go on.
	Fault           string `json:"fault"`
	Paused          bool   `json:"paused"`
	RetentionPaused bool   `json:"retention_paused"`

	LastRelayedID int64      `json:"last_relayed_id"`
	MirroredAt    *time.Time `json:"mirrored_at"`
	// Backlog counts the events that wait, other than parked and scheduled ones.
	Backlog              int64   `json:"backlog"`
	BacklogIsEstimate    bool    `json:"backlog_is_estimate"`
	OldestPendingSeconds float64 `json:"oldest_pending_seconds"`

	ParkedTransactions  int64   `json:"parked_transactions"`
	ParkedEvents        int64   `json:"parked_events"`
	OldestParkedSeconds float64 `json:"oldest_parked_seconds"`
	Scheduled           int64   `json:"scheduled"`
	ScheduledIsEstimate bool    `json:"scheduled_is_estimate"`

	FencingsLastHour int64      `json:"fencings_last_hour"`
	Forks            int64      `json:"forks"`
	ForkedAt         *time.Time `json:"forked_at"`
	DiskBytes        int64      `json:"disk_bytes"`
}

// Status reads the outbox's state, at a cost that does not grow with the backlog.
func Status(ctx context.Context, pool *pgxpool.Pool) (StatusReport, error) {
	return pgstore.One(ctx, pool, pgx.RowToStructByPos[StatusReport], statusSQL)
}
