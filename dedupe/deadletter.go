package dedupe

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxErrorBytes     = 8 << 10
	deadLetterPage    = 100
	deadLetterColumns = `id, consumer_group, topic, partition, record_offset, timestamp_ms,
		key, value, header_keys, header_values, error, attempts, failed_at`
)

// DeadLetter is a record whose handler returned a [Permanent] error.
type DeadLetter struct {
	ID       int64
	Group    string
	Record   *kgo.Record
	Error    string // of the last attempt, cut to 8 KiB
	Attempts int
	FailedAt time.Time
}

// DeadLetters lists a group's dead letters, oldest first. It holds no
// connection between them, so the loop may call [RetryDeadLetter].
func DeadLetters(ctx context.Context, pool *pgxpool.Pool, group string) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for after := int64(0); ; {
			rows, _ := pool.Query(ctx, `SELECT `+deadLetterColumns+` FROM inbox.dead_letters
				WHERE consumer_group = $1 AND id > $2 ORDER BY id LIMIT $3`, group, after, deadLetterPage)
			page, err := pgx.CollectRows(rows, scanDeadLetter)
			if err != nil {
				yield(DeadLetter{}, fmt.Errorf("dedupe: list dead letters: %w", explainSetUp(err)))
				return
			}
			for _, letter := range page {
				if after = letter.ID; !yield(letter, nil) {
					return
				}
			}
			if len(page) < deadLetterPage {
				return
			}
		}
	}
}

// RetryDeadLetter runs handle on a dead letter, and deletes it in the same
// transaction. If the handler fails, the dead letter stays, with the new error.
// Of two calls for one id, one runs it and the other gets [ErrNoDeadLetter].
func RetryDeadLetter(ctx context.Context, pool *pgxpool.Pool, id int64, handle Handler) error {
	var ran bool
	err := inTx(ctx, pool, 0, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `DELETE FROM inbox.dead_letters WHERE id = $1 RETURNING `+deadLetterColumns, id)
		letter, err := pgx.CollectExactlyOneRow(rows, scanDeadLetter)
		if errors.Is(err, pgx.ErrNoRows) {
			return ErrNoDeadLetter
		} else if err != nil {
			return err
		}
		ran = true
		return handle.run(ctx, tx, letter.Group, letter.Record)
	})
	switch {
	case err == nil:
		return nil
	case ran:
		_, noteErr := pool.Exec(ctx, `UPDATE inbox.dead_letters SET error = $2, attempts = attempts + 1, failed_at = now() WHERE id = $1`,
			id, errorText(err))
		err = errors.Join(err, noteErr)
	default:
		err = explainSetUp(err)
	}
	return fmt.Errorf("dedupe: dead letter %d: %w", id, err)
}

func storeDeadLetter(ctx context.Context, tx pgx.Tx, group string, rec *kgo.Record, cause error) error {
	keys, values := make([][]byte, len(rec.Headers)), make([][]byte, len(rec.Headers))
	for i, h := range rec.Headers {
		keys[i], values[i] = []byte(h.Key), h.Value
	}
	_, err := tx.Exec(ctx, `INSERT INTO inbox.dead_letters
		(consumer_group, topic, partition, record_offset, timestamp_ms, key, value, header_keys, header_values, error)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		group, rec.Topic, rec.Partition, rec.Offset, rec.Timestamp.UnixMilli(), rec.Key, rec.Value, keys, values, errorText(cause))
	return err
}

func scanDeadLetter(row pgx.CollectableRow) (DeadLetter, error) {
	rec := &kgo.Record{}
	letter := DeadLetter{Record: rec}
	var timestamp int64
	var keys, values [][]byte
	err := row.Scan(&letter.ID, &letter.Group, &rec.Topic, &rec.Partition, &rec.Offset, &timestamp,
		&rec.Key, &rec.Value, &keys, &values, &letter.Error, &letter.Attempts, &letter.FailedAt)
	rec.Timestamp = time.UnixMilli(timestamp)
	for i := range min(len(keys), len(values)) {
		rec.Headers = append(rec.Headers, kgo.RecordHeader{Key: string(keys[i]), Value: values[i]})
	}
	return letter, err
}

// errorText makes any error fit a text column.
func errorText(err error) string {
	text := err.Error()
	text = strings.ReplaceAll(text[:min(len(text), maxErrorBytes)], "\x00", "?")
	return strings.ToValidUTF8(text, "?")
}
