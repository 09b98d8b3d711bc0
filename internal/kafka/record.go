package kafka

import (
	"encoding/hex"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// The headers that the relay adds, after the event's own.
const (
	HeaderIdempotencyKey = "idempotency-key"
	HeaderCreatedAt      = "outbox-created-at"
	HeaderSource         = "outbox-source"
)

// Records returns the record that the relay sends for each event. They share the events' memory.
func Records(events []cursor.Event, source uuid.UUID) []kgo.Record {
	builder := newRecordBuilder(source)
	builder.allocate(len(events))
	for i := range events {
		builder.build(&events[i])
	}
	return builder.records
}

// recordBuilder makes records in memory that it uses again.
type recordBuilder struct {
	source  []byte
	records []kgo.Record
	headers []kgo.RecordHeader // two for each record
	text    []byte

	// Formatting a time costs as much as all the rest, so the last second's text is kept.
	second     int64
	secondText []byte
}

const (
	uuidLength = 36
	timeLength = len("2006-01-02T15:04:05.000000Z")
)

func newRecordBuilder(source uuid.UUID) *recordBuilder {
	return &recordBuilder{source: []byte(source.String())}
}

func (b *recordBuilder) allocate(records int) {
	b.records = make([]kgo.Record, 0, records)
	b.headers = make([]kgo.RecordHeader, 2*records)
	b.text = make([]byte, 0, (uuidLength+timeLength)*records)
}

// reset takes back the records built so far, and lets go of their events.
func (b *recordBuilder) reset() {
	clear(b.records)
	b.records, b.text = b.records[:0], b.text[:0]
}

// build leaves the timestamp unset.
func (b *recordBuilder) build(e *cursor.Event) *kgo.Record {
	if len(b.records) == cap(b.records) {
		b.allocate(max(2*len(b.records), 16))
	}
	n := len(b.records)
	b.records = b.records[:n+1]
	record, headers := &b.records[n], b.headers[2*n:2*n:2*n+2]

	if e.Headers != nil || e.IdempotencyKey != nil {
		headers = make([]kgo.RecordHeader, 0, 4)
	}
	for name, value := range e.Headers.All() {
		headers = append(headers, kgo.RecordHeader{Key: string(name), Value: value})
	}
	key := e.IdempotencyKey
	if key == nil {
		key = b.uuidText(&e.UUID)
	}
	headers = append(headers,
		kgo.RecordHeader{Key: HeaderIdempotencyKey, Value: key},
		kgo.RecordHeader{Key: HeaderCreatedAt, Value: b.timeText(e.Tx.CreatedAt)})
	if e.IdempotencyKey != nil {
		headers = append(headers, kgo.RecordHeader{Key: HeaderSource, Value: b.source})
	}
	record.Topic, record.Partition, record.Key, record.Value, record.Headers = e.Topic, e.Partition, e.Key, e.Payload, headers
	return record
}

func (b *recordBuilder) uuidText(id *uuid.UUID) []byte {
	start := len(b.text)
	text := append(hex.AppendEncode(b.text, id[:4]), '-')
	text = append(hex.AppendEncode(text, id[4:6]), '-')
	text = append(hex.AppendEncode(text, id[6:8]), '-')
	text = append(hex.AppendEncode(text, id[8:10]), '-')
	b.text = hex.AppendEncode(text, id[10:])
	return b.text[start:len(b.text):len(b.text)]
}

func (b *recordBuilder) timeText(micros int64) []byte {
	at := time.UnixMicro(micros)
	if b.secondText == nil || at.Unix() != b.second {
		b.second, b.secondText = at.Unix(), at.UTC().AppendFormat(b.secondText[:0], "2006-01-02T15:04:05.")
	}
	start := len(b.text)
	b.text = append(append(b.text, b.secondText...), "000000Z"...)
	for i, fraction := len(b.text)-2, at.Nanosecond()/1000; fraction > 0; i, fraction = i-1, fraction/10 {
		b.text[i] = byte('0' + fraction%10)
	}
	return b.text[start:len(b.text):len(b.text)]
}

// batchSize is what Kafka compares with max.message.bytes when a record is sent alone, uncompressed.
func batchSize(r *kgo.Record) int32 {
	const batchHeader, attributesAndDeltas = 61, 3
	field := func(length int) int { return kbin.VarintLen(int32(length)) + length }
	size := attributesAndDeltas + field(len(r.Key)) + field(len(r.Value)) + kbin.VarintLen(int32(len(r.Headers)))
	for _, h := range r.Headers {
		size += field(len(h.Key)) + field(len(h.Value))
	}
	return int32(batchHeader + field(size))
}
