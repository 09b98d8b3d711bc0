package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/propagation"

	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var (
	enqueueOneSQL    = sqlfiles.Statement("write/enqueue_one")
	enqueueAlikeSQL  = sqlfiles.Statement("write/enqueue_alike")
	enqueueEachSQL   = sqlfiles.Statement("write/enqueue_each")
	maxEventBytesSQL = sqlfiles.Statement("write/max_event_bytes")
	cancelSQL        = sqlfiles.Statement("write/cancel")
)

// statementBytes bounds one statement, far below the 1 GB that Postgres takes.
const statementBytes = 32 << 20

// SQLTx is a transaction of database/sql, sqlx or GORM. A pool is not one.
type SQLTx interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// Enqueue adds msgs to tx in order, in one round trip for each 32 MiB. It
// returns how many were new; the others repeat a known IdempotencyKey.
//
// If ctx carries an OpenTelemetry span, each message without a traceparent
// header of its own gets the span's W3C trace context.
//
// After an error that wraps [ErrInvalid], tx is unchanged. After any other,
// roll it back.
func Enqueue(ctx context.Context, tx pgx.Tx, msgs ...Message) (enqueued int, err error) {
	return enqueue(ctx, pgxQuery(tx), msgs)
}

// EnqueueSQL is [Enqueue] for database/sql, with pgx's driver or lib/pq.
func EnqueueSQL(ctx context.Context, tx SQLTx, msgs ...Message) (enqueued int, err error) {
	return enqueue(ctx, sqlQuery(tx), msgs)
}

// Cancel withdraws a message that waits for its DeliverAt, and frees its
// idempotency key. It returns false if there is none, or it is already on its way.
func Cancel(ctx context.Context, tx pgx.Tx, topic, idempotencyKey string) (canceled bool, err error) {
	return cancel(ctx, pgxQuery(tx), topic, idempotencyKey)
}

// CancelSQL is [Cancel] for database/sql.
func CancelSQL(ctx context.Context, tx SQLTx, topic, idempotencyKey string) (canceled bool, err error) {
	return cancel(ctx, sqlQuery(tx), topic, idempotencyKey)
}

// A query runs a statement that returns one value.
type query func(ctx context.Context, result any, statement string, args ...any) error

func pgxQuery(tx pgx.Tx) query {
	return func(ctx context.Context, result any, statement string, args ...any) error {
		return tx.QueryRow(ctx, statement, args...).Scan(result)
	}
}

func sqlQuery(tx SQLTx) query {
	return func(ctx context.Context, result any, statement string, args ...any) error {
		rows, err := tx.QueryContext(ctx, statement, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(result); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

func enqueue(ctx context.Context, run query, msgs []Message) (int, error) {
	msgs = withTraceContext(ctx, msgs)
	if err := validateAll(ctx, run, msgs); err != nil {
		return 0, err
	}
	var total int
	for len(msgs) > 0 {
		count := fitting(msgs)
		statement, args := encode(msgs[:count])
		var enqueued int
		if err := run(ctx, &enqueued, statement, args...); err != nil {
			return 0, explain(err)
		}
		total += enqueued
		msgs = msgs[count:]
	}
	return total, nil
}

func validateAll(ctx context.Context, run query, msgs []Message) error {
	var largest int
	var size int64
	for i := range msgs {
		if err := msgs[i].validate(); err != nil {
			return fmt.Errorf("outbox: message %d: %w", i, err)
		}
		if s := msgs[i].size(); s > size {
			largest, size = i, s
		}
	}
	if size <= defaultMaxEventBytes {
		return nil
	}
	// An operator can raise the limit but not lower it, so only large messages ask.
	var limit int64
	if err := run(ctx, &limit, maxEventBytesSQL); err != nil {
		return explain(err)
	}
	if size > limit {
		return fmt.Errorf("outbox: message %d: %w", largest,
			invalid("Value makes an event of %d bytes with its Key and Headers, over the limit of %d", size, limit))
	}
	return nil
}

// fitting returns how many of msgs go into the next statement.
func fitting(msgs []Message) int {
	const framing = 100
	var size int64
	for i := range msgs {
		size += msgs[i].size() + int64(len(msgs[i].Topic)) + framing
		if size > statementBytes && i > 0 {
			return i
		}
	}
	return len(msgs)
}

// withTraceContext leaves the caller's slices as they are.
func withTraceContext(ctx context.Context, msgs []Message) []Message {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	if len(carrier) == 0 {
		return msgs
	}
	trace := []Header{{"traceparent", []byte(carrier["traceparent"])}}
	if state, ok := carrier["tracestate"]; ok {
		trace = append(trace, Header{"tracestate", []byte(state)})
	}
	msgs = slices.Clone(msgs)
	for i, m := range msgs {
		if !slices.ContainsFunc(m.Headers, func(h Header) bool { return h.Key == "traceparent" }) {
			msgs[i].Headers = slices.Concat(m.Headers, trace)
		}
	}
	return msgs
}

func cancel(ctx context.Context, run query, topic, idempotencyKey string) (bool, error) {
	if idempotencyKey == "" {
		return false, fmt.Errorf("outbox: %w", invalid("only a message with an IdempotencyKey can be canceled"))
	}
	if err := validateName(topic, idempotencyKey); err != nil {
		return false, fmt.Errorf("outbox: %w", err)
	}
	var canceled bool
	if err := run(ctx, &canceled, cancelSQL, topic, idempotencyKey); err != nil {
		return false, explain(err)
	}
	return canceled, nil
}

func explain(err error) error {
	// The errors of both pgx and lib/pq have this method.
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		switch postgres.SQLState() {
		case "23505":
			return fmt.Errorf("outbox: %w: %w", ErrKeyReused, err)
		case "3F000", "42883", "42P01":
			return fmt.Errorf("outbox: %w; install the schema with `relay migrate` or package migrations", err)
		case "42501":
			return fmt.Errorf("outbox: %w; the schema's owner can allow this with SELECT outbox.grant_access('<role>', 'writer')", err)
		}
	}
	return fmt.Errorf("outbox: %w", err)
}
