// Package outboxtest lets an application's tests see what it enqueued. It
// needs a migrated Postgres, and neither Kafka nor a relay.
//
// Messages come back as they were stored: with any trace context, without the
// headers that the relay adds, and with a DeliverAt, in UTC, only if it was in
// the future. Those that wait for it come last.
package outboxtest

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/outbox"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var (
	enqueuedSQL = fmt.Sprintf(sqlfiles.Statement("write/list"), "outbox.enqueued()")
	pendingSQL  = fmt.Sprintf(sqlfiles.Statement("write/list"), "outbox.pending")
)

// Enqueued returns what tx has enqueued so far, in order. It sees nothing of
// other transactions, so tests that roll back can share a database.
func Enqueued(ctx context.Context, tx pgx.Tx) ([]outbox.Message, error) {
	rows, err := tx.Query(ctx, enqueuedSQL)
	return decode(rows, err)
}

// EnqueuedSQL is [Enqueued] for database/sql.
func EnqueuedSQL(ctx context.Context, tx outbox.SQLTx) ([]outbox.Message, error) {
	rows, err := tx.QueryContext(ctx, enqueuedSQL)
	return decode(rows, err)
}

// Pending returns all that is committed and not yet published, for code that
// ends its own transactions. Give each such test a database of its own.
func Pending(ctx context.Context, pool *pgxpool.Pool) ([]outbox.Message, error) {
	rows, err := pool.Query(ctx, pendingSQL)
	return decode(rows, err)
}

// PendingSQL is [Pending] for database/sql.
func PendingSQL(ctx context.Context, db *sql.DB) ([]outbox.Message, error) {
	rows, err := db.QueryContext(ctx, pendingSQL)
	return decode(rows, err)
}

type rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

// decode reads rows to their end, which closes them.
func decode(rows rows, err error) ([]outbox.Message, error) {
	if err != nil {
		return nil, fmt.Errorf("outboxtest: %w", err)
	}
	var text string
	for rows.Next() {
		err = rows.Scan(&text)
	}
	if err == nil {
		err = rows.Err()
	}
	var stored []struct {
		outbox.Message
		Flat [][]byte
	}
	if err == nil {
		err = json.Unmarshal([]byte(text), &stored)
	}
	if err != nil {
		return nil, fmt.Errorf("outboxtest: %w", err)
	}
	var msgs []outbox.Message
	for _, s := range stored {
		for pair := range slices.Chunk(s.Flat, 2) {
			s.Headers = append(s.Headers, outbox.Header{Key: string(pair[0]), Value: pair[1]})
		}
		s.DeliverAt = s.DeliverAt.UTC()
		msgs = append(msgs, s.Message)
	}
	return msgs, nil
}

// Format renders messages as text, one to a line, for a readable comparison or a golden file.
func Format(msgs []outbox.Message) string {
	var text strings.Builder
	for _, m := range msgs {
		fmt.Fprintf(&text, "%s key=%s value=%s", m.Topic, quote(m.Key), quote(m.Value))
		for _, h := range m.Headers {
			fmt.Fprintf(&text, " header[%s]=%s", quote([]byte(h.Key)), quote(h.Value))
		}
		if m.IdempotencyKey != "" {
			fmt.Fprintf(&text, " idempotency-key=%s", quote([]byte(m.IdempotencyKey)))
		}
		if m.Partition != nil {
			fmt.Fprintf(&text, " partition=%d", *m.Partition)
		}
		if !m.DeliverAt.IsZero() {
			fmt.Fprintf(&text, " deliver-at=%s", m.DeliverAt.UTC().Format(time.RFC3339Nano))
		}
		text.WriteByte('\n')
	}
	return text.String()
}

func quote(b []byte) string {
	if b == nil {
		return "null"
	}
	return fmt.Sprintf("%#q", b)
}
