package verify

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/kafka"
	"github.com/outboxrelay/outbox-relay/internal/replay"
)

type kind uint8

// In the order in which those of one identity are met.
const (
	isEvent kind = iota
	isRecord
	isReplay
)

// An entry is the fingerprint of an event, a record, or an event and its
// record. No key or payload is kept. The fields are exported for gob.
type entry struct {
	Identity, Identity2 uint64 // of the topic and the relay's headers
	Content             uint64
	Key                 uint64 // 0 for a null key
	Kind                kind
	Topic               int32 // an index into verifier.topics
	At                  int64 // Unix milliseconds: when a record was published, or else when the event was written

	// An event's. ID is 0 for a record alone.
	ID, HighestID int64
	Xid           uint64
	Released      bool

	// A record's. An event alone has the partition that it asked for, or -1.
	Partition int32
	Offset    int64
	Batch     int64 // the first offset of its Kafka transaction in the partition
}

var seed, secondSeed = maphash.MakeSeed(), maphash.MakeSeed()

// fingerprinter keeps its buffers from one record to the next.
type fingerprinter struct{ identity, content []byte }

// of leaves a replay's marker out, so that its copy has the original's identity and content.
func (f *fingerprinter) of(record *kgo.Record) entry {
	e := entry{Kind: isRecord}
	f.identity = appendField(f.identity[:0], []byte(record.Topic))
	f.content = appendField(appendField(f.content[:0], record.Key), record.Value)
	for _, header := range record.Headers {
		switch header.Key {
		case replay.Header:
			e.Kind = isReplay
		case kafka.HeaderIdempotencyKey, kafka.HeaderCreatedAt, kafka.HeaderSource:
			f.identity = appendField(f.identity, header.Value)
		default:
			f.content = appendField(appendField(f.content, []byte(header.Key)), header.Value)
		}
	}
	e.Identity, e.Identity2 = maphash.Bytes(seed, f.identity), maphash.Bytes(secondSeed, f.identity)
	e.Content = maphash.Bytes(seed, f.content)
	if record.Key != nil {
		e.Key = maphash.Bytes(seed, record.Key) | 1
	}
	return e
}

// appendField keeps null and empty apart, and neighbours too.
func appendField(buffer, field []byte) []byte {
	if field == nil {
		return append(buffer, 0)
	}
	return append(binary.AppendUvarint(buffer, uint64(len(field))+1), field...)
}

func byIdentity(a, b *entry) int {
	if a.Identity != b.Identity {
		return cmp.Compare(a.Identity, b.Identity)
	}
	return cmp.Or(cmp.Compare(a.Identity2, b.Identity2), cmp.Compare(a.Kind, b.Kind),
		cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

// outranks reports whether e follows other when no transactions overlap.
func (e *entry) outranks(other *entry) bool {
	return cmp.Or(cmp.Compare(e.HighestID, other.HighestID), cmp.Compare(e.ID, other.ID)) > 0
}
