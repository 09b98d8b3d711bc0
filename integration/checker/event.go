package checker

import (
	"crypto/md5"
	"encoding/hex"
	"fmt"
	"strings"
)

// Event is the JSON payload that a Workload enqueues.
type Event struct {
	// Transaction identifies the Postgres transaction in the Ledger.
	Transaction int64 `json:"transaction"`
	// Index is the event's place in its transaction, from 0.
	Index int `json:"index"`
	// Key is the record's key.
	Key string `json:"key"`
	// Version counts the key's events from 1, in the order of its row lock.
	Version int64 `json:"version"`
	// Padding repeats a digest of the other fields.
	Padding string `json:"padding"`
}

// String returns the event as text.
func (e Event) String() string {
	return fmt.Sprintf("event %d of transaction %d (key %q, version %d)", e.Index, e.Transaction, e.Key, e.Version)
}

// Sealed returns the event with the padding that workload.sql would give it.
func (e Event) Sealed(digests int) Event {
	digest := md5.Sum(fmt.Appendf(nil, "%d %d %s %d", e.Transaction, e.Index, e.Key, e.Version))
	e.Padding = strings.Repeat(hex.EncodeToString(digest[:]), digests)
	return e
}

func (e Event) intact(key []byte) bool {
	return e.Key == string(key) && e == e.Sealed(max(1, len(e.Padding)/(2*md5.Size)))
}
