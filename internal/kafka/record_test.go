package kafka

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

func TestRecordsCarryTheRelaysHeaders(t *testing.T) {
	random, source := rand.New(rand.NewPCG(1, 1)), uuid.New()
	builder := newRecordBuilder(source)
	at := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	// Across growth and reuse of the builder's memory, and across seconds.
	for range 3 {
		var records []*kgo.Record
		var want [][]kgo.RecordHeader
		for i := range 100 {
			event := cursor.Event{UUID: uuid.New(), Tx: cursor.Tx{CreatedAt: at.UnixMicro()}}
			headers := []kgo.RecordHeader{
				{Key: "idempotency-key", Value: []byte(event.UUID.String())},
				{Key: "outbox-created-at", Value: []byte(at.Format("2006-01-02T15:04:05.000000Z"))},
			}
			if i%3 == 0 {
				event.IdempotencyKey, headers[0].Value = []byte("pay-42"), []byte("pay-42")
				headers = append(headers, kgo.RecordHeader{Key: "outbox-source", Value: []byte(source.String())})
			}
			records, want = append(records, builder.build(&event)), append(want, headers)
			at = at.Add(time.Duration(random.IntN(400_000)) * time.Microsecond)
		}
		for i, record := range records {
			require.Equal(t, want[i], record.Headers)
		}
		builder.reset()
	}
}

func TestBatchSizeIsTheSizeOnTheWire(t *testing.T) {
	for _, size := range []int{0, 1, 63, 64, 8191, 8192, 1048000} {
		record := Records([]cursor.Event{{Key: []byte("key"), Payload: make([]byte, size)}}, uuid.Nil)[0]
		wire := kmsg.Record{Key: record.Key, Value: record.Value}
		for _, h := range record.Headers {
			wire.Headers = append(wire.Headers, kmsg.Header(h))
		}
		wire.Length = int32(len(wire.AppendTo(nil)) - 1)
		batch := kmsg.RecordBatch{Records: wire.AppendTo(nil)}
		require.Len(t, batch.AppendTo(nil), int(batchSize(&record)))
	}
}

func TestTheLargestDefaultEventFitsADefaultBroker(t *testing.T) {
	event := cursor.Event{IdempotencyKey: []byte("k"), Payload: make([]byte, surelyFits-1)}
	require.LessOrEqual(t, batchSize(&Records([]cursor.Event{event}, uuid.New())[0])+lengthPrefix, int32(DefaultBatchLimit))
}
