package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

// A suspect is two events of different transactions, of which the one with the
// lower ids came late. That is right if it had not committed when the relay read
// the other. Postgres keeps no commit times, but the checkpoints keep snapshots.
//
// If Early has no record, the question is whether Late's can have compacted it away.
type suspect struct{ Early, Late entry }

func byEarlyID(a, b *suspect) int { return cmp.Compare(a.Early.HighestID, b.Early.HighestID) }

// proven reports whether two neighbouring checkpoints, of which after is the
// first to reach the early event, show that the late one was due first.
func (s suspect) proven(before, after cursor.Checkpoint) bool {
	if before.Counter == 0 || before.SystemID != after.SystemID || s.Late.HighestID <= after.Floor {
		return false
	}
	if sees(before.Snapshot, s.Late.Xid) {
		return true
	}
	// One Kafka transaction can hold several reads, so its own snapshot speaks only against a later transaction.
	apart := s.Early.Kind == isRecord && s.Early.Batch != s.Late.Batch && !s.Early.Released && !s.Late.Released
	return apart && after.Counter == before.Counter+1 && sees(after.Snapshot, s.Late.Xid)
}

func sees(snapshot cursor.Snapshot, xid uint64) bool {
	_, running := slices.BinarySearch(snapshot.Running, xid)
	return xid < snapshot.Xmax && !running
}

// judgeSuspects gives the benefit of the doubt where Kafka has compacted the checkpoints away.
func (v *verifier) judgeSuspects(ctx context.Context) error {
	next, stop := iter.Pull2(v.checkpoints(ctx))
	defer stop()
	var before, after cursor.Checkpoint
	more := true
	return v.suspects.each(ctx, func(s suspect) (err error) {
		for more && after.LastID < s.Early.HighestID {
			before = after
			if after, err, more = next(); err != nil {
				return fmt.Errorf("read the checkpoints: %w", err)
			}
		}
		switch proven, missing := more && s.proven(before, after), s.Early.Kind == isEvent; {
		case proven && missing:
			v.blame(Lost, s.Early)
		case proven:
			v.blame(Reordered, s.Late)
		case missing:
			v.report.Compacted++
		default:
			v.report.Overlapping++
		}
		return nil
	})
}

// checkpoints yields those of the present identity that Kafka still has.
func (v *verifier) checkpoints(ctx context.Context) iter.Seq2[cursor.Checkpoint, error] {
	return func(yield func(cursor.Checkpoint, error) bool) {
		if !v.state.Established() {
			return
		}
		key := kafka.TransactionalID(v.state.Name, v.state.Identity)
		spans, err := v.spans(ctx, []string{kafka.CheckpointTopic(v.state.Name)})
		if err != nil {
			if !errors.Is(err, kerr.UnknownTopicOrPartition) {
				yield(cursor.Checkpoint{}, err)
			}
			return
		}
		for _, s := range spans {
			for record, err := range v.records(ctx, s) {
				if err != nil {
					yield(cursor.Checkpoint{}, err)
					return
				}
				if string(record.Key) == key && !yield(cursor.DecodeCheckpoint(record.Value)) {
					return
				}
			}
		}
	}
}
