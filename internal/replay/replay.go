// Package replay publishes retained events again, beside a running relay.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/admin"
)

// maxHeldBytes bounds the events that wait for the rest of their transactions.
const maxHeldBytes = 16 << 20

// heldOverhead is what an event takes in memory beyond its size.
const heldOverhead = 256

var errOvertaken = errors.New(`retention removed events that the replay had not reached; run "relay pause --retention" before a long replay`)

// Config says what to replay, and where.
type Config struct {
	Filter admin.Filter
	// To is the topic for all records. Empty leaves each its own.
	To     string
	DryRun bool

	KafkaOptions       []kgo.Opt
	AtLeastOnce        bool
	TransactionTimeout time.Duration
	Progress           admin.Progress
}

// Report counts what Kafka has committed, or in a dry run what it would be sent.
type Report struct {
	// ID is the value of each record's outbox-replay header.
	ID     string `json:"id"`
	DryRun bool   `json:"dry_run"`
	Events int64  `json:"events"`
	Bytes  int64  `json:"bytes"`
	// Topics counts the events by the topic that they were written for.
	Topics  map[string]int64 `json:"topics"`
	Skipped admin.Skipped    `json:"skipped"`
	// ResumeFromID is 0 after a success. After a failure, every chosen event below it was replayed.
	ResumeFromID int64 `json:"resume_from_id"`
	// OldestID and OldestAt describe the first retained event. Nothing earlier can be replayed.
	OldestID int64      `json:"oldest_retained_id"`
	OldestAt *time.Time `json:"oldest_retained_at"`
}

// Run replays the published events that the filter chooses. Those of one
// Postgres transaction share a Kafka transaction, and transactions are ordered
// by their highest id, as the relay orders them. The report holds after an error too.
func Run(ctx context.Context, pool *pgxpool.Pool, config Config) (Report, error) {
	r := &replay{report: Report{ID: uuid.NewString(), DryRun: config.DryRun, Topics: map[string]int64{}}, sent: map[string]int64{}}
	var err error
	if r.walk, err = admin.StartWalk(ctx, pool, config.Filter); err != nil {
		return r.report, err
	}
	if id, at := r.walk.Oldest(); id != 0 {
		r.report.OldestID, r.report.OldestAt = id, &at
	}
	r.report.ResumeFromID = r.walk.Position + 1
	if !config.DryRun {
		if r.producer, err = newProducer(ctx, config, r.walk.State, r.report.ID); err != nil {
			return r.report, err
		}
		defer r.producer.close(ctx)
	}
	if err := r.walk.Each(ctx, "replaying", config.Progress, func(page []admin.Retained) error { return r.take(ctx, page) }); err != nil {
		return r.report, err
	}
	r.report.ResumeFromID = 0
	return r.report, nil
}

type replay struct {
	report   Report
	walk     *admin.Walk
	producer *producer // nil in a dry run

	held []admin.Retained // of transactions that go on in a later page
	// The open Kafka transaction: its events by topic, their bytes, and how far the walk must come before it is whole.
	sent      map[string]int64
	sentBytes int64
	wholeAt   int64
}

func (r *replay) take(ctx context.Context, page []admin.Retained) error {
	if r.walk.Overtaken {
		return errOvertaken
	}
	for _, event := range page {
		if !r.report.Skipped.Skip(event.Fate) {
			r.held = append(r.held, event)
		}
	}
	slices.SortStableFunc(r.held, func(a, b admin.Retained) int { return cmp.Compare(a.HighestID, b.HighestID) })

	// Transactions that are not yet whole stay behind, unless they are too large to hold.
	ready, heldBytes := len(r.held), 0
	for ready > 0 && r.endOf(r.held[ready-1]) > r.walk.Position {
		ready--
		heldBytes += int(r.held[ready].Size) + heldOverhead
	}
	if heldBytes > maxHeldBytes {
		ready = len(r.held)
	}
	if err := r.send(ctx, r.held[:ready]); err != nil {
		return err
	}
	r.held = slices.Delete(r.held, 0, ready)
	if r.wholeAt > r.walk.Position {
		return nil
	}
	return r.commit(ctx)
}

// endOf is how far the walk must come to have seen all of an event's transaction that it will see.
func (r *replay) endOf(event admin.Retained) int64 { return min(event.HighestID, r.walk.End) }

func (r *replay) send(ctx context.Context, events []admin.Retained) error {
	for _, event := range events {
		r.sent[event.Topic]++
		r.sentBytes += int64(event.Size)
		r.wholeAt = max(r.wholeAt, r.endOf(event))
	}
	if r.producer == nil || len(events) == 0 {
		return nil
	}
	return r.producer.send(ctx, events)
}

func (r *replay) commit(ctx context.Context) error {
	if r.producer != nil {
		if err := r.producer.commit(ctx); err != nil {
			return fmt.Errorf("commit to Kafka, which may or may not have happened: %w", err)
		}
	}
	for topic, events := range r.sent {
		r.report.Topics[topic] += events
		r.report.Events += events
	}
	r.report.Bytes += r.sentBytes
	clear(r.sent)
	r.sentBytes = 0
	r.report.ResumeFromID = r.walk.Position + 1
	for _, event := range r.held {
		r.report.ResumeFromID = min(r.report.ResumeFromID, event.ID)
	}
	return nil
}
