package pgstore

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

var (
	parkSQL          = statement("park")
	beginReleaseSQL  = statement("begin_release")
	explainParkedSQL = statement("explain_parked")
	listParkedSQL    = statement("list_parked")
)

// Park implements [engine.Store].
func (s *Store) Park(ctx context.Context, intent engine.Intent, parked []engine.Parked) error {
	return s.run(ctx, bulk, ask(parkSQL, intent.Lease, marks(intent), intent.Counter, parkedJSON(parked)))
}

// BeginRelease implements [engine.Store].
func (s *Store) BeginRelease(ctx context.Context, intent engine.Intent, revision int64, ids []int64) error {
	return s.run(ctx, batch, ask(beginReleaseSQL, intent.Lease, marks(intent), intent.Counter, revision, ids))
}

// ExplainParked implements [engine.Store].
func (s *Store) ExplainParked(ctx context.Context, lease uuid.UUID, parked []engine.Parked) error {
	return s.run(ctx, batch, ask(explainParkedSQL, lease, parkedJSON(parked)))
}

// ListParked implements [engine.Store].
func (s *Store) ListParked(ctx context.Context, after engine.Parked, limit int) (page []engine.Parked, err error) {
	err = s.run(ctx, batch, ask(listParkedSQL, after.Counter, after.LastID, limit).each(func(row pgx.Rows) (err error) {
		var p engine.Parked
		p.Span, err = scanSpan(row, &p.Counter, &p.Behind, &p.Reason)
		page = append(page, p)
		return err
	}))
	return page, err
}

func marks(intent engine.Intent) []uuid.UUID {
	return []uuid.UUID{intent.CommittedMark, intent.LastMark, intent.NextMark}
}

// parkedJSON renders rows of outbox.parked_transactions.
func parkedJSON(parked []engine.Parked) string {
	type row struct {
		ID        int64     `json:"id"`
		Xid       uint64    `json:"xid"`
		CreatedAt time.Time `json:"created_at"`
		Events    int64     `json:"events"`
		Bytes     int64     `json:"bytes"`
		Behind    int64     `json:"behind,omitempty"`
		Reason    string    `json:"reason"`
	}
	rows := make([]row, len(parked))
	for i, p := range parked {
		rows[i] = row{p.LastID, p.Tx.Xid, time.UnixMicro(p.Tx.CreatedAt).UTC(), p.Events, p.Bytes, p.Behind, p.Reason}
	}
	text, _ := json.Marshal(rows) // fails only for a year past 9999
	return string(text)
}
