package kafka

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const (
	// surelyFits is the largest Size that a default broker takes, with our headers and its framing.
	surelyFits = 1048000
	// lengthPrefix is what the client counts in a batch and the broker does not.
	lengthPrefix = 4
)

// Refusal implements [engine.Session].
func (s *session) Refusal(ctx context.Context, e *cursor.Event, earlier iter.Seq[*cursor.Event]) (string, error) {
	t, refusals := s.topic(e.Topic), s.broker.refusals
	switch {
	case t.refusal != "":
		return t.refusal, nil
	case t.refuses(e):
		return fmt.Sprintf("the topic %q has no partition %d", t.name, e.Partition), nil
	case t.stranded(e):
		return "", fmt.Errorf("%w: topic %q, partitions %v", engine.ErrNoLeader, t.name, t.leaderless[:min(len(t.leaderless), 10)])
	case t.doubts == nil && e.Size <= surelyFits:
		return "", nil
	}

	t.doubts = refusals.about(t.name)
	size := batchSize(s.recordOf(e))
	kind, try := refusals.verdict(t.doubts, e.ID, e.Key == nil, size)
	if try {
		var err error
		if kind, err = s.probe(ctx, e, earlier); err != nil {
			return "", s.explain(err)
		}
		t.doubts.record(kind, e.ID, e.Key == nil, size)
	}
	if kind != 0 {
		return kind.reason(t.name, e.Key == nil), nil
	}
	if t.batchLimit != 0 && size+lengthPrefix > t.batchLimit {
		return "", fmt.Errorf("%w: the topic %q takes larger events than this client sends", engine.ErrRestart, t.name)
	}
	return "", nil
}

// fixBatchLimit must come before a topic's first record: the client reads its limit only once.
func (s *session) fixBatchLimit(t *topic) {
	if t.batchLimit = DefaultBatchLimit; t.doubts != nil {
		t.batchLimit = max(t.doubts.batchLimit, t.doubts.fits) + lengthPrefix
		s.batchLimits.Store(t.name, t.batchLimit)
	}
}

// batchLimit is called from the client's goroutines.
func (s *session) batchLimit(topic string) int32 {
	if limit, ok := s.batchLimits.Load(topic); ok {
		return limit.(int32)
	}
	return DefaultBatchLimit
}

// probe sends an event alone and aborts it, to learn whether Kafka takes it. It
// has its own client and transactional id, so a refusal leaves the session
// whole. It does not compress, so that a verdict holds for all events of that size.
func (s *session) probe(ctx context.Context, e *cursor.Event, earlier iter.Seq[*cursor.Event]) (kind refusalKind, err error) {
	events := []*cursor.Event{e}
	if s.id == "" {
		// Nothing can be aborted, so the event must not arrive before its key's earlier ones.
		if err := s.flush(ctx); err != nil {
			return 0, err
		}
		events = append(sameKey(e, earlier), e)
	}
	if s.prober == nil {
		s.prober, err = s.broker.newClient(s.ctx, append(s.transactional(".probe"), kgo.ProducerLinger(0),
			kgo.ProducerBatchMaxBytes(HugeBatchLimit), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
		if err != nil {
			return 0, err
		}
	}
	prober := s.prober
	err = prober.within(ctx, min(s.timeout, 6*requestTimeout), func(ctx context.Context) error {
		if s.id != "" {
			if err := prober.BeginTransaction(); err != nil {
				return err
			}
		}
		for _, event := range events {
			if err := prober.ProduceSync(ctx, s.recordOf(event)).FirstErr(); err != nil {
				if kind = kindOf(err); kind == 0 || event != e {
					return err
				}
			}
		}
		if s.id != "" && prober.EndTransaction(ctx, kgo.TryAbort) != nil || kind != 0 {
			// A refusal can leave a client unusable. The next one's fencing, or the timeout, aborts what is left.
			s.prober = nil
		}
		return nil
	})
	if s.prober == nil {
		prober.close()
	}
	return kind, err
}

func (s *session) recordOf(e *cursor.Event) *kgo.Record {
	return &Records([]cursor.Event{*e}, s.source)[0]
}

func sameKey(e *cursor.Event, earlier iter.Seq[*cursor.Event]) (events []*cursor.Event) {
	for other := range earlier {
		if other.ID == e.ID {
			break
		}
		if other.Topic == e.Topic && other.Key != nil && e.Key != nil && bytes.Equal(other.Key, e.Key) {
			events = append(events, other)
		}
	}
	return events
}

// Recheck implements [engine.Session].
func (s *session) Recheck() { s.broker.refusals.rechecked = time.Now() }
