package kafka

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// session implements [engine.Session]. Without an id it does the same work, less the transactions and the checkpoint.
type session struct {
	broker *Broker
	ctx    context.Context // bounds the life of its clients
	client *client
	prober *client // opened on first use

	id                  string
	timeout             time.Duration
	cluster             string
	checkpointTopic     string
	checkpointTopicGone bool

	source      uuid.UUID
	records     *recordBuilder
	topics      map[string]*topic
	lastTopic   *topic
	batchLimits sync.Map // by topic, where it is not the default

	sending bool      // a transaction is open, and no commit has been tried
	stamp   time.Time // of the records since the last flush
	watch   watch
	promise func(*kgo.Record, error) // watch.promise, bound once
}

func (s *session) Cluster() string { return s.cluster }

func (s *session) Timeout() time.Duration { return s.timeout }

func (s *session) begin() error {
	if s.sending {
		return nil
	}
	if s.watch.endedInDoubt.Load() {
		// With transaction version 1, a copy of that request that arrives late would end this transaction in its middle.
		return fmt.Errorf("%w: an EndTxn request was sent twice", engine.ErrRestart)
	}
	s.sending = true
	s.watch.start(s.timeout, s.client.close)
	if s.id == "" {
		return nil
	}
	return s.client.BeginTransaction()
}

// Send implements [engine.Session].
func (s *session) Send(ctx context.Context, events []cursor.Event) error {
	if err := s.begin(); err != nil {
		return s.failure(err)
	}
	for i := range events {
		if events[i].Erased() {
			continue
		}
		if t := s.topic(events[i].Topic); t.batchLimit == 0 {
			s.fixBatchLimit(t)
		}
		if s.stamp.IsZero() {
			s.stamp = time.Now()
		}
		record := s.records.build(&events[i])
		record.Timestamp = s.stamp
		s.client.Produce(ctx, record, s.promise)
	}
	return nil
}

// Flush implements [engine.Session]. The client's own Flush and commit ignore records that failed.
func (s *session) Flush(ctx context.Context) error {
	// Nor does it wait for the promise of a record that a cancelled context kept out of the buffer.
	if err := s.failure(cmp.Or(s.client.Flush(ctx), ctx.Err())); err != nil {
		return err
	}
	s.records.reset()
	s.stamp = time.Time{}
	return nil
}

// Commit implements [engine.Session].
func (s *session) Commit(ctx context.Context, checkpoint cursor.Checkpoint) error {
	if err := s.begin(); err != nil {
		return s.failure(err)
	}
	if s.id != "" {
		s.client.Produce(ctx, &kgo.Record{Topic: s.checkpointTopic, Key: []byte(s.id), Value: checkpoint.Encode()}, s.promise)
	}
	if err := s.Flush(ctx); err != nil {
		return err
	}
	s.sending = false
	if s.id != "" {
		if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
			return s.failure(err)
		}
	}
	s.watch.stop()
	s.broker.refusals.committed()
	return nil
}

// failure returns the first cause of the open transaction's failing, of which err may be only an effect.
func (s *session) failure(err error) error {
	rejected, cause := s.watch.outcome()
	learnt := false
	for name, rejection := range rejected {
		if name != s.checkpointTopic {
			learnt = s.broker.refusals.suspect(name, rejection, s.batchLimit(name)) || learnt
		}
	}
	switch {
	case learnt:
		return fmt.Errorf("%w: %w", engine.ErrRestart, cause)
	case cause != nil:
		return s.explain(cause)
	}
	return s.explain(err)
}

// Close implements [engine.Session]. Without the abort, consumers would wait for the next session or the timeout.
func (s *session) Close() {
	s.watch.stop()
	if s.prober != nil {
		s.prober.close()
	}
	if s.client == nil {
		return
	}
	if s.sending && s.id != "" {
		// If it fails, the next session's fencing aborts it.
		_ = s.client.within(context.Background(), abortTimeout, func(ctx context.Context) error {
			if err := s.client.AbortBufferedRecords(ctx); err != nil {
				return err
			}
			return s.client.EndTransaction(ctx, kgo.TryAbort)
		})
	}
	s.client.close()
}
