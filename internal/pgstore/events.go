package pgstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// postgresEpoch is 2000-01-01 in microseconds since 1970.
const postgresEpoch = 946_684_800_000_000

// eventBuffer holds events, and their bytes in blocks.
type eventBuffer struct {
	events []cursor.Event
	block  []byte
	topics map[string]string
}

var spareBuffers = sync.Pool{New: func() any { return new(eventBuffer) }}

// spareBuffer returns a buffer with room for a full read. A backlog goes through
// the same few, which spares the garbage collector most of its work.
func spareBuffer(limits cursor.Limits) *eventBuffer {
	b := spareBuffers.Get().(*eventBuffer)
	b.events, b.block = slices.Grow(b.events, limits.Rows), slices.Grow(b.block, int(limits.Bytes))
	return b
}

func (b *eventBuffer) recycle() {
	clear(b.events)
	*b = eventBuffer{events: b.events[:0], block: b.block[:0]}
	spareBuffers.Put(b)
}

// collect decodes a binary row of outbox.read_event. It is the relay's hottest code, so it reads the columns directly.
func (b *eventBuffer) collect(row pgx.Rows) (err error) {
	c := row.RawValues()
	if len(c) != 11 || len(c[0]) != 8 || len(c[1]) != 8 || len(c[2]) != 8 || len(c[3]) != 16 || len(c[4]) != 4 {
		return errors.New("a row does not have the columns of outbox.read_event")
	}
	b.events = append(b.events, cursor.Event{
		ID:             int64(binary.BigEndian.Uint64(c[0])),
		Tx:             cursor.Tx{Xid: binary.BigEndian.Uint64(c[1]), CreatedAt: int64(binary.BigEndian.Uint64(c[2])) + postgresEpoch},
		UUID:           uuid.UUID(c[3]),
		Size:           int32(binary.BigEndian.Uint32(c[4])),
		Partition:      -1,
		Topic:          b.topic(c[6]),
		Key:            b.clone(c[7]),
		Payload:        b.clone(c[8]),
		IdempotencyKey: b.clone(c[10]),
	})
	event := &b.events[len(b.events)-1]
	if len(c[5]) == 4 {
		event.Partition = int32(binary.BigEndian.Uint32(c[5]))
	}
	if c[9] != nil {
		if event.Headers, err = cursor.ParseHeaders(b.clone(c[9])); err != nil {
			return fmt.Errorf("event %d: %w", event.ID, err)
		}
	}
	return nil
}

// topic returns one string for each name.
func (b *eventBuffer) topic(name []byte) string {
	topic, known := b.topics[string(name)]
	if !known {
		if topic = string(name); b.topics == nil {
			b.topics = map[string]string{}
		}
		b.topics[topic] = topic
	}
	return topic
}

// maxBlock is the largest block that clone makes.
const maxBlock = 256 << 10

// clone keeps nil and empty apart.
func (b *eventBuffer) clone(value []byte) []byte {
	full := len(value) > cap(b.block)-len(b.block)
	switch {
	case value == nil:
		return nil
	case len(value) == 0 || full && (len(value) > maxBlock/8 || cap(b.block) > maxBlock):
		return append([]byte{}, value...)
	case full:
		b.block = make([]byte, 0, min(2*cap(b.block)+4*len(value), maxBlock))
	}
	start := len(b.block)
	b.block = append(b.block, value...)
	return b.block[start:len(b.block):len(b.block)]
}
