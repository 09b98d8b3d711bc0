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
	bytes  int // in all blocks

	topics    map[string]string
	lastTopic string
}

// spareBuffers are those that reads go through again and again, which spares the garbage collector most of its work.
var spareBuffers = sync.Pool{New: func() any { return new(eventBuffer) }}

func spareBuffer() *eventBuffer { return spareBuffers.Get().(*eventBuffer) }

// recycle leaves one block that would have held everything.
func (b *eventBuffer) recycle() {
	if cap(b.block) < min(b.bytes, maxSpareBlock) {
		b.block = make([]byte, 0, min(b.bytes+b.bytes/8, maxSpareBlock))
	}
	clear(b.events)
	*b = eventBuffer{events: b.events[:0], block: b.block[:0]}
	spareBuffers.Put(b)
}

// collect appends a row's event.
func (b *eventBuffer) collect(row pgx.Rows) error {
	b.events = append(b.events, cursor.Event{})
	return b.decode(row.RawValues(), &b.events[len(b.events)-1])
}

// collectUnordered is for the next rows ids above after, in any order. Most have
// a place of their own, which spares sorting them. Call [eventBuffer.order] afterwards.
func (b *eventBuffer) collectUnordered(after int64, rows int) func(pgx.Rows) error {
	b.events = slices.Grow(b.events, rows)[:rows]
	return func(row pgx.Rows) error {
		columns := row.RawValues()
		if len(columns) > 0 && len(columns[0]) == 8 {
			if place := binary.BigEndian.Uint64(columns[0]) - uint64(after) - 1; place < uint64(rows) && b.events[place].ID == 0 {
				return b.decode(columns, &b.events[place])
			}
		}
		return b.collect(row)
	}
}

// order sorts the events that had no place among the first rows, and closes the gaps.
func (b *eventBuffer) order(rows int) {
	cursor.SortByID(b.events[rows:])
	b.events = slices.DeleteFunc(b.events, func(e cursor.Event) bool { return e.ID == 0 })
	for i := 1; i < len(b.events); i++ {
		if b.events[i].ID < b.events[i-1].ID { // two slots hold one id, after the sequence was set back
			cursor.SortByID(b.events)
			return
		}
	}
}

// decode reads a binary row of outbox.read_event. It is the relay's hottest code, so it reads the columns directly.
func (b *eventBuffer) decode(c [][]byte, event *cursor.Event) (err error) {
	if len(c) != 11 || len(c[0]) != 8 || len(c[1]) != 8 || len(c[2]) != 8 || len(c[3]) != 16 || len(c[4]) != 4 {
		return errors.New("a row does not have the columns of outbox.read_event")
	}
	event.ID = int64(binary.BigEndian.Uint64(c[0]))
	event.Tx = cursor.Tx{Xid: binary.BigEndian.Uint64(c[1]), CreatedAt: int64(binary.BigEndian.Uint64(c[2])) + postgresEpoch}
	event.UUID = uuid.UUID(c[3])
	event.Size = int32(binary.BigEndian.Uint32(c[4]))
	if event.Partition = -1; len(c[5]) == 4 {
		event.Partition = int32(binary.BigEndian.Uint32(c[5]))
	}
	event.Topic = b.topic(c[6])
	event.Key, event.Payload, event.IdempotencyKey = b.clone(c[7]), b.clone(c[8]), b.clone(c[10])
	if c[9] != nil {
		if event.Headers, err = cursor.ParseHeaders(b.clone(c[9])); err != nil {
			return fmt.Errorf("event %d: %w", event.ID, err)
		}
	}
	return nil
}

// topic returns one string for each name.
func (b *eventBuffer) topic(name []byte) string {
	if b.lastTopic == string(name) {
		return b.lastTopic
	}
	topic, known := b.topics[string(name)]
	if !known {
		if topic = string(name); b.topics == nil {
			b.topics = map[string]string{}
		}
		b.topics[topic] = topic
	}
	b.lastTopic = topic
	return topic
}

// The largest blocks that clone and recycle make.
const (
	maxBlock      = 256 << 10
	maxSpareBlock = 2 << 20
)

// clone keeps nil and empty apart.
func (b *eventBuffer) clone(value []byte) []byte {
	b.bytes += len(value)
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
