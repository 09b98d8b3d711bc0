package outbox

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// A Message becomes one Kafka record. In Key, Value and a header's Value, nil
// is Kafka's null and differs from empty.
type Message struct {
	// Topic is required.
	Topic string
	// Key chooses the partition, as the Java client would.
	Key []byte
	// Value may be nil only in a Tombstone.
	Value []byte
	// Headers keep their order, and a name may repeat. The name
	// idempotency-key and those that start with outbox- are reserved.
	Headers []Header
	// IdempotencyKey, if set, makes a repeat of this message on this topic a
	// no-op, for 24 hours by default. It is at most 1024 bytes long.
	IdempotencyKey string
	// Partition, if set, overrides the choice by Key.
	Partition *int32
	// Tombstone deletes Key from a compacted topic. It needs a Key and a nil Value.
	Tombstone bool
	// DeliverAt, if in the future, holds the message back until then. It is
	// published apart from the rest of its transaction, and [Cancel] can
	// withdraw it by its IdempotencyKey.
	DeliverAt time.Time
}

// A Header is a Kafka record header. Value may be any bytes.
type Header struct {
	Key   string
	Value []byte
}

var (
	// ErrInvalid is wrapped by each refusal of a message. Nothing was
	// enqueued, and the transaction is still usable.
	ErrInvalid = errors.New("invalid message")
	// ErrKeyReused is wrapped when an IdempotencyKey is known with another Key
	// or Value. Postgres has aborted the transaction.
	ErrKeyReused = errors.New("idempotency key reused")
)

// These repeat the limits of outbox.enqueue, where a refusal would abort the transaction.
const (
	maxTopicBytes          = 249
	maxIdempotencyKeyBytes = 1024
	defaultMaxEventBytes   = 1048000
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func (m *Message) validate() error {
	if err := validateName(m.Topic, m.IdempotencyKey); err != nil {
		return err
	}
	switch year := m.DeliverAt.UTC().Year(); {
	case m.Tombstone && (m.Key == nil || m.Value != nil):
		return invalid("Tombstone needs a Key and a nil Value")
	case !m.Tombstone && m.Value == nil:
		return invalid("Value is nil; to delete a key downstream, set Tombstone")
	case m.Partition != nil && *m.Partition < 0:
		return invalid("Partition is negative; leave it nil to partition by Key")
	case year < 1 || year > 9999:
		return invalid("DeliverAt is in the year %d, outside 1 to 9999", year)
	}
	for _, h := range m.Headers {
		switch name := strings.Map(lowerASCII, h.Key); {
		case h.Key == "" || !isText(h.Key):
			return invalid("Headers has the name %.80q, which is empty or not text", h.Key)
		case name == "idempotency-key" || strings.HasPrefix(name, "outbox-"):
			return invalid("Headers uses the reserved name %.80q; pass your own key as IdempotencyKey", h.Key)
		}
	}
	return nil
}

// validateName checks the pair that identifies a message.
func validateName(topic, idempotencyKey string) error {
	switch {
	case topic == "" || topic == "." || topic == ".." || len(topic) > maxTopicBytes || strings.ContainsFunc(topic, illegalInTopic):
		return invalid("Topic %.80q is not a legal Kafka topic name; use 1 to %d letters, digits, dots, underscores and hyphens", topic, maxTopicBytes)
	case isReservedTopic(topic):
		return invalid("Topic %q belongs to the relay or to Kafka", topic)
	case len(idempotencyKey) > maxIdempotencyKeyBytes || !isText(idempotencyKey):
		return invalid("IdempotencyKey must be text of at most %d bytes", maxIdempotencyKeyBytes)
	}
	return nil
}

func illegalInTopic(r rune) bool {
	r = lowerASCII(r)
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
}

func isReservedTopic(topic string) bool {
	switch topic {
	case "__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata":
		return true
	}
	// Kafka takes a dot and an underscore for the same character.
	return strings.HasPrefix(topic, "outbox-relay.") || strings.HasPrefix(topic, "outbox-relay_")
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

// isText reports whether Postgres can hold s as text.
func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}

// size counts as outbox.enqueue does, which stores headers in a Postgres array.
func (m *Message) size() int64 {
	size := int64(len(m.Key)) + int64(len(m.Value)) + int64(len(m.IdempotencyKey))
	if len(m.Headers) == 0 {
		return size
	}
	const arrayHeader, lengthWord = 24, 4
	size += arrayHeader
	var nullBitmap int64
	for _, h := range m.Headers {
		size += lengthWord + roundUp(len(h.Key), 4)
		if h.Value == nil {
			nullBitmap = roundUp(2*len(m.Headers), 64) / 8
		} else {
			size += lengthWord + roundUp(len(h.Value), 4)
		}
	}
	return size + nullBitmap
}

func roundUp(n int, step int64) int64 {
	return (int64(n) + step - 1) / step * step
}
