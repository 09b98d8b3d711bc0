package dedupe

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	keyHeader    = "idempotency-key"
	sourceHeader = "outbox-source"
	// offsetSource keeps keys made of offsets apart from any producer's.
	offsetSource = "\x00offset"
)

// Claim reports whether group sees rec for the first time, and remembers it if
// tx commits. Apply the record's effects in tx only if so. It is for people
// with their own consumer loop, which must read committed and should call the
// SQL function inbox.prune now and then.
//
// A record without an idempotency-key header is known by its place in the log.
func Claim(ctx context.Context, tx pgx.Tx, group string, rec *kgo.Record) (first bool, err error) {
	if err := checkName("the group", group); err != nil {
		return false, fmt.Errorf("dedupe: %w", err)
	}
	if err := checkName("the record's topic", rec.Topic); err != nil {
		return false, fmt.Errorf("dedupe: %w", err)
	}
	id := headerIdentity(rec)
	if !id.known() {
		// The timestamp tells a recreated topic's records from the old one's.
		id = identity{[]byte(offsetSource), fmt.Appendf(nil, "%d/%d/%d", rec.Partition, rec.Offset, rec.Timestamp.UnixMilli())}
	}
	err = tx.QueryRow(ctx, `SELECT inbox.claim($1, $2, $3::bytea, $4::bytea)`, group, rec.Topic, id.key, id.source).Scan(&first)
	if err != nil {
		return false, fmt.Errorf("dedupe: claim: %w", explainSetUp(err))
	}
	return first, nil
}

// identity is what two deliveries of one event have in common, on one topic.
type identity struct{ source, key []byte }

func (id identity) known() bool { return len(id.key) > 0 }

// digest must agree with the SQL function inbox.claim.
func (id identity) digest(group, topic string) [16]byte {
	b := make([]byte, 0, 256)
	b = append(append(b, group...), 0)
	b = append(append(b, topic...), 0)
	b = binary.BigEndian.AppendUint32(b, uint32(len(id.source)))
	sum := sha256.Sum256(append(append(b, id.source...), id.key...))
	return [16]byte(sum[:16])
}

func headerIdentity(rec *kgo.Record) identity {
	return identity{lastHeader(rec, sourceHeader), lastHeader(rec, keyHeader)}
}

func (m *member) identity(rec *kgo.Record) (id identity, err error) {
	if m.Key != nil {
		defer catchPanic("Config.Key", &err)
		if key := m.Key(rec); key != "" {
			return identity{key: []byte(key)}, nil
		}
	}
	return headerIdentity(rec), nil
}

func lastHeader(rec *kgo.Record, key string) []byte {
	for _, h := range slices.Backward(rec.Headers) {
		if h.Key == key {
			return h.Value
		}
	}
	return nil
}

func deleteHeaders(rec *kgo.Record, keys ...string) {
	rec.Headers = slices.DeleteFunc(rec.Headers, func(h kgo.RecordHeader) bool { return slices.Contains(keys, h.Key) })
}
