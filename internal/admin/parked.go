package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var (
	listParkedSQL   = sqlfiles.Statement("admin/list_parked")
	parkedEventsSQL = sqlfiles.Statement("admin/parked_events")
	parkedIDsSQL    = sqlfiles.Statement("admin/parked_ids")
)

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

// ParkedEvent is one event of a parked transaction.
type ParkedEvent struct {
	ID int64 `json:"id"`
	// Topic is empty if the event was erased.
	Topic          string `json:"topic"`
	Partition      *int32 `json:"partition"`
	Bytes          int64  `json:"bytes"`
	IdempotencyKey string `json:"idempotency_key"`
	Key            Bytes  `json:"key"`
	Payload        Bytes  `json:"payload,omitzero"`
}

// Bytes is a key or payload. In JSON it is null, {"text": ...} or, if it is not UTF-8, {"base64": ...}.
type Bytes []byte

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case utf8.Valid(b):
		return json.Marshal(map[string]string{"text": string(b)})
	}
	return json.Marshal(map[string][]byte{"base64": b})
}

// ParkedDetail is a parked transaction with its first events.
type ParkedDetail struct {
	Parked
	FirstEvents []ParkedEvent `json:"first_events"`
}

// ShowParked returns one parked transaction and at most limit of its events.
func ShowParked(ctx context.Context, pool *pgxpool.Pool, id int64, limit int, payloads bool) (detail ParkedDetail, err error) {
	rows, _ := pool.Query(ctx, listParkedSQL, 1, id)
	detail.Parked, err = pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[Parked])
	if errors.Is(err, pgx.ErrNoRows) {
		return detail, fmt.Errorf("no parked transaction has the id %d", id)
	} else if err != nil {
		return detail, err
	}
	rows, _ = pool.Query(ctx, parkedEventsSQL, id, limit, payloads)
	detail.FirstEvents, err = pgx.CollectRows(rows, pgx.RowToStructByPos[ParkedEvent])
	return detail, err
}

// ParkedIDs returns the parked transactions that have an event for topic, or all of them if it is empty.
func ParkedIDs(ctx context.Context, pool *pgxpool.Pool, topic string) (ids []int64, err error) {
	err = pool.QueryRow(ctx, parkedIDsSQL, pgtype.Text{String: topic, Valid: topic != ""}).Scan(&ids)
	return ids, err
}

// RetryParked has the leader forget Kafka's refusals and look at everything parked again.
// It fails unless each of ids is parked.
func RetryParked(ctx context.Context, pool *pgxpool.Pool, ids []int64) error {
	_, err := change[bool](ctx, pool, "SELECT true FROM outbox.retry_parked(coalesce($1::bigint[], '{}'))", ids)
	return err
}

// DiscardParked gives parked transactions up for good, all or none. It returns the number of their events.
func DiscardParked(ctx context.Context, pool *pgxpool.Pool, ids []int64) (int64, error) {
	return change[int64](ctx, pool, "SELECT outbox.discard_parked($1)", ids)
}

// RedirectParked sends the events that parked transactions have for one topic
// to another, and to partition, or by key if that is nil. It returns their number.
func RedirectParked(ctx context.Context, pool *pgxpool.Pool, ids []int64, from, to string, partition *int32) (int64, error) {
	return change[int64](ctx, pool, "SELECT outbox.redirect_parked($1, $2, $3, $4)", ids, from, to, partition)
}
