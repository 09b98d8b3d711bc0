package cursor

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Cursor says which transactions are published.
type Cursor struct {
	LastID   int64    `json:"last_id"`
	Snapshot Snapshot `json:"snapshot"`
	// Floor is the highest id of a row from another cluster, whose xid Snapshot cannot judge.
	Floor int64 `json:"floor"`
	// Anchor is the UUID of the row at LastID. A database without it has another history.
	Anchor uuid.UUID `json:"anchor"`
	// ReadAt and SystemID say when, and on which cluster, Snapshot was taken.
	ReadAt   time.Time `json:"read_at"`
	SystemID int64     `json:"system_id"`
}

// Checkpoint is the record that each Kafka transaction commits with its events.
type Checkpoint struct {
	// Counter rises by one with each Kafka transaction.
	Counter int64 `json:"counter"`
	// Mark is a random value that the relay stored in Postgres before this commit.
	Mark uuid.UUID `json:"mark"`
	Cursor
}

const checkpointVersion = 1

type storedCheckpoint struct {
	Version int `json:"version"`
	Checkpoint
}

// Encode returns the stored form, which is JSON.
func (c Checkpoint) Encode() []byte {
	c.ReadAt = c.ReadAt.UTC()
	data, _ := json.Marshal(storedCheckpoint{checkpointVersion, c}) // fails only for a year past 9999
	return data
}

// DecodeCheckpoint reads the stored form.
func DecodeCheckpoint(data []byte) (Checkpoint, error) {
	var stored storedCheckpoint
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Version > checkpointVersion:
		err = fmt.Errorf("it has format %d, from a newer relay", stored.Version)
	case err != nil:
	case stored.Version != checkpointVersion || stored.Counter < 1 || stored.LastID < 0 || stored.Floor < 0 ||
		stored.Snapshot.Xmax == 0 || stored.Mark == uuid.Nil || (stored.LastID > 0) != (stored.Anchor != uuid.Nil):
		err = errors.New("a field is missing or out of range")
	}
	return stored.Checkpoint, err
}
