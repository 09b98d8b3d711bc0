package outbox

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

// alikeBytes is the mean size above which copying values into arrays costs more than a single INSERT saves.
const alikeBytes = 2048

// encode returns a statement that enqueues msgs. Its arguments are only nil,
// strings, bytes, integers and booleans, which every driver sends alike in
// every mode. Arrays, times and nil slices are where they differ.
func encode(msgs []Message) (statement string, args []any) {
	switch {
	case len(msgs) == 1:
		return enqueueOneSQL, encodeOne(&msgs[0])
	case dataSize(msgs) <= alikeBytes*len(msgs) && areAlike(msgs):
		return enqueueAlikeSQL, encodeAlike(msgs)
	}
	return enqueueEachSQL, encodeEach(msgs)
}

func encodeOne(m *Message) []any {
	var key, value, idempotencyKey, partition, deliverAt any
	if m.Key != nil {
		key = m.Key
	}
	if m.Value != nil {
		value = m.Value
	}
	if m.IdempotencyKey != "" {
		idempotencyKey = m.IdempotencyKey
	}
	if m.Partition != nil {
		partition = int64(*m.Partition)
	}
	if !m.DeliverAt.IsZero() {
		deliverAt = m.DeliverAt.UTC().Format(time.RFC3339Nano)
	}
	return []any{m.Topic, key, value, headersArgument(m.Headers), idempotencyKey, partition, m.Tombstone, deliverAt}
}

// areAlike reports whether msgs have nothing but a key and a value of their own, so that one INSERT can take them all.
func areAlike(msgs []Message) bool {
	return !slices.ContainsFunc(msgs, func(m Message) bool {
		return m.IdempotencyKey != "" || m.Partition != nil || m.Tombstone || !m.DeliverAt.IsZero() ||
			m.Topic != msgs[0].Topic || !slices.EqualFunc(m.Headers, msgs[0].Headers, func(a, b Header) bool {
			return a.Key == b.Key && bytes.Equal(a.Value, b.Value) && (a.Value == nil) == (b.Value == nil)
		})
	})
}

func encodeAlike(msgs []Message) []any {
	data := make([]byte, 0, dataSize(msgs))
	starts, keyLengths, valueLengths := make([]string, len(msgs)), make([]string, len(msgs)), make([]string, len(msgs))
	for i := range msgs {
		key, value := msgs[i].Key, msgs[i].Value
		starts[i], keyLengths[i], valueLengths[i] = strconv.Itoa(len(data)+1), "NULL", strconv.Itoa(len(value))
		if key != nil {
			keyLengths[i] = strconv.Itoa(len(key))
		}
		data = append(append(data, key...), value...)
	}
	array := func(elements []string) string { return "{" + strings.Join(elements, ",") + "}" }
	return []any{msgs[0].Topic, data, headersArgument(msgs[0].Headers), array(starts), array(keyLengths), array(valueLengths)}
}

func dataSize(msgs []Message) (size int) {
	for i := range msgs {
		size += len(msgs[i].Key) + len(msgs[i].Value)
	}
	return size
}

// A row describes a message whose key and value lie in a shared string of
// bytes. Positions count from 1, as in SQL, and a missing one means null.
type row struct {
	Topic          string       `json:"topic"`
	KeyAt          int          `json:"key_at,omitzero"`
	KeyBytes       int          `json:"key_bytes"`
	ValueAt        int          `json:"value_at,omitzero"`
	ValueBytes     int          `json:"value_bytes"`
	Headers        []headerJSON `json:"headers,omitzero"`
	IdempotencyKey string       `json:"idempotency_key,omitzero"`
	Partition      *int32       `json:"partition,omitzero"`
	DeliverAt      time.Time    `json:"deliver_at,omitzero"`
}

func encodeEach(msgs []Message) []any {
	data := make([]byte, 0, dataSize(msgs))
	place := func(b []byte) (at int) {
		if b == nil {
			return 0
		}
		at, data = len(data)+1, append(data, b...)
		return at
	}
	rows := make([]row, len(msgs))
	for i, m := range msgs {
		rows[i] = row{
			Topic: m.Topic, KeyAt: place(m.Key), KeyBytes: len(m.Key), ValueAt: place(m.Value), ValueBytes: len(m.Value),
			Headers: encodeHeaders(m.Headers), IdempotencyKey: m.IdempotencyKey, Partition: m.Partition, DeliverAt: m.DeliverAt.UTC(),
		}
	}
	return []any{toJSON(rows), data}
}

// headerJSON is an entry of the array form of outbox.enqueue's headers.
type headerJSON struct {
	Key    string `json:"key"`
	Value  any    `json:"value,omitzero"`
	Base64 []byte `json:"base64,omitzero"`
}

func headersArgument(headers []Header) any {
	if len(headers) == 0 {
		return nil
	}
	return toJSON(encodeHeaders(headers))
}

func encodeHeaders(headers []Header) []headerJSON {
	var entries []headerJSON
	for _, h := range headers {
		entry := headerJSON{Key: h.Key}
		switch {
		case h.Value == nil:
			entry.Value = json.RawMessage("null")
		// Only ASCII is text in every database encoding.
		case slices.ContainsFunc(h.Value, func(b byte) bool { return b < ' ' || b > '~' }):
			entry.Base64 = h.Value
		default:
			entry.Value = string(h.Value)
		}
		entries = append(entries, entry)
	}
	return entries
}

func toJSON[T row | headerJSON](values []T) string {
	text, _ := json.Marshal(values) // fails only for a year that validate refuses
	return string(text)
}
