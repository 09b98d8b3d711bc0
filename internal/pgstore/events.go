package pgstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// QueryEvents runs a query whose columns are those of the type outbox.read_event.
func QueryEvents(ctx context.Context, pool *pgxpool.Pool, sql string, args ...any) ([]cursor.Event, error) {
	var events []cursor.Event
	err := New(pool).run(ctx, bulk, ask(sql, args...).each(collectEvents(&events)))
	return events, err
}

// postgresEpoch is 2000-01-01 in microseconds since 1970.
const postgresEpoch = 946_684_800_000_000

// collectEvents decodes binary rows of outbox.read_event. It is the relay's
// hottest loop, so it reads the columns directly and allocates in blocks.
func collectEvents(events *[]cursor.Event) func(pgx.Rows) error {
	var memory arena
	topics := map[string]string{}
	return func(row pgx.Rows) error {
		c := row.RawValues()
		if len(c) != 11 || len(c[0]) != 8 || len(c[1]) != 8 || len(c[2]) != 8 || len(c[3]) != 16 || len(c[4]) != 4 {
			return errors.New("a row does not have the columns of outbox.read_event")
		}
		topic, known := topics[string(c[6])]
		if !known {
			topic = string(c[6])
			topics[topic] = topic
		}
		*events = append(*events, cursor.Event{
			ID:             int64(binary.BigEndian.Uint64(c[0])),
			Tx:             cursor.Tx{Xid: binary.BigEndian.Uint64(c[1]), CreatedAt: int64(binary.BigEndian.Uint64(c[2])) + postgresEpoch},
			UUID:           uuid.UUID(c[3]),
			Size:           int32(binary.BigEndian.Uint32(c[4])),
			Partition:      -1,
			Topic:          topic,
			Key:            memory.clone(c[7]),
			Payload:        memory.clone(c[8]),
			IdempotencyKey: memory.clone(c[10]),
		})
		event := &(*events)[len(*events)-1]
		if len(c[5]) == 4 {
			event.Partition = int32(binary.BigEndian.Uint32(c[5]))
		}
		if c[9] != nil {
			var err error
			if event.Headers, err = cursor.ParseHeaders(memory.clone(c[9])); err != nil {
				return fmt.Errorf("event %d: %w", event.ID, err)
			}
		}
		return nil
	}
}

// arena copies byte strings into blocks that grow with use.
type arena struct{ block []byte }

const maxBlock = 256 << 10

// clone keeps nil and empty apart.
func (a *arena) clone(value []byte) []byte {
	switch {
	case value == nil:
		return nil
	case len(value) == 0 || len(value) > maxBlock/8:
		return append([]byte{}, value...)
	case len(value) > cap(a.block)-len(a.block):
		a.block = make([]byte, 0, min(2*cap(a.block)+4*len(value), maxBlock))
	}
	start := len(a.block)
	a.block = append(a.block, value...)
	return a.block[start:len(a.block):len(a.block)]
}
