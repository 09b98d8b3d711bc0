package simulation

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const (
	usualTimeout   = 2 * time.Second
	longestTimeout = 4 * time.Second
	verdictLife    = 5 * time.Second
)

// cluster is Kafka, as a read_committed consumer and a transactional producer see it.
type cluster struct {
	epochs   map[uuid.UUID]int // by identity
	log      []commit
	rules    map[string]rule // by topic
	perEvent time.Duration   // a quota
	downTill time.Time
}

// commit is a committed Kafka transaction.
type commit struct {
	identity   uuid.UUID
	checkpoint []byte // nil once its topic is deleted
	events     []cursor.Event
}

// rule is what a topic refuses. The zero rule takes everything.
type rule struct {
	missing bool
	maxSize int32
}

func (r rule) refusal(e *cursor.Event) string {
	switch {
	case r.missing:
		return e.Topic + " does not exist"
	case r.maxSize > 0 && e.Size > r.maxSize:
		return "too large for " + e.Topic
	}
	return ""
}

// checkpoints returns an identity's checkpoints, oldest first.
func (k *cluster) checkpoints(identity uuid.UUID) []commit {
	return filter(k.log, func(c commit) bool { return c.identity == identity && c.checkpoint != nil })
}

type broker struct{ *process }

func (b broker) ask(ctx context.Context, r request, answer func() error) error {
	r.downTill = &b.kafka.downTill
	_, err := call(ctx, b.process, r, func() (none, error) { return none{}, answer() })
	return err
}

func (b broker) Ping(ctx context.Context) error {
	return b.ask(ctx, request{name: "Ping"}, func() error { return nil })
}

func (b broker) Open(ctx context.Context, producer engine.Producer) (engine.Session, error) {
	s := &session{broker: b, identity: producer.Identity.ID, timeout: min(producer.Timeout, longestTimeout), verdicts: map[string]verdict{}}
	if err := b.ask(ctx, request{name: "Open", writes: true}, func() error {
		b.kafka.epochs[s.identity]++
		s.epoch = b.kafka.epochs[s.identity]
		return nil
	}); err != nil {
		return nil, err
	}
	return s, nil
}

// session is a producer. Without an identity it has no transactions, and nothing fences it.
type session struct {
	broker
	identity uuid.UUID
	epoch    int
	timeout  time.Duration

	buffered, dispatched [][]cursor.Event
	open                 []cursor.Event
	began                time.Time
	answered             time.Time
	verdicts             map[string]verdict
}

// verdict is a topic's rule when the session last asked.
type verdict struct {
	rule
	freshTill time.Time
}

func (s *session) Cluster() string        { return "cluster" }
func (s *session) Timeout() time.Duration { return s.timeout }

func (s *session) LongestTimeout(ctx context.Context) (time.Duration, error) {
	return longestTimeout, s.ask(ctx, request{name: "LongestTimeout"}, func() error { return nil })
}

func (s *session) LastCheckpoint(ctx context.Context) (found *cursor.Checkpoint, err error) {
	err = s.ask(ctx, request{name: "LastCheckpoint"}, func() error {
		if err := s.alive(); err != nil {
			return err
		}
		all := s.kafka.checkpoints(s.identity)
		if len(all) == 0 {
			return nil
		}
		checkpoint, err := cursor.DecodeCheckpoint(all[len(all)-1].checkpoint)
		found = &checkpoint
		return err
	})
	return found, err
}

// LookUp, like the real one, believes for good that a topic takes an event, and for a while that it does not.
func (s *session) LookUp(ctx context.Context, events iter.Seq[*cursor.Event]) error {
	var topics []string
	for e := range events {
		if v, known := s.verdicts[e.Topic]; !known || v.refusal(e) != "" && time.Now().After(v.freshTill) {
			topics = append(topics, e.Topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	return s.ask(ctx, request{name: "LookUp"}, func() error {
		for _, topic := range topics {
			s.verdicts[topic] = verdict{s.kafka.rules[topic], time.Now().Add(verdictLife)}
		}
		return nil
	})
}

func (s *session) Refusal(_ context.Context, e *cursor.Event, _ iter.Seq[*cursor.Event]) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reason := s.verdicts[e.Topic].refusal(e)
	if reason != "" {
		s.transactionOf(e).refused = true
	} else if !s.calm && len(s.open)+len(s.buffered)+len(s.dispatched) > 0 && s.chance(s.mishapRate/4) {
		s.count(noLeader)
		return "", engine.ErrNoLeader
	}
	return reason, nil
}

func (s *session) Recheck() {
	for topic, v := range s.verdicts {
		s.verdicts[topic] = verdict{rule: v.rule}
	}
}

// alive fails once the session has been fenced, or its transaction has timed out.
func (s *session) alive() error {
	switch {
	case s.identity != uuid.Nil && s.epoch != s.kafka.epochs[s.identity]:
		s.count(fenced)
		return engine.ErrFenced
	case s.began.IsZero() || time.Since(s.began) < s.timeout:
		return nil
	case time.Since(s.answered) < s.timeout/3:
		s.count(tooSlow)
		s.wasTooSlow = true
		return engine.ErrTooSlow
	}
	s.count(timedOut)
	return engine.ErrFenced
}

func (s *session) Send(_ context.Context, events []cursor.Event) error {
	if s.began.IsZero() {
		s.began = time.Now()
	}
	s.buffered = append(s.buffered, events)
	return nil
}

// Dispatch reads the events' memory as late as the client may: those of the last Dispatch.
func (s *session) Dispatch(ctx context.Context) error {
	if s.identity == uuid.Nil {
		return s.flush(ctx)
	}
	due := s.dispatched
	s.dispatched, s.buffered = s.buffered, nil
	return s.write(ctx, due)
}

// Scattered changes its mind from one transaction to the next.
func (s *session) Scattered() (scattered bool) {
	s.locked(func() { scattered = len(s.kafka.log)%2 == 0 })
	return scattered
}

func (s *session) flush(ctx context.Context) error {
	due := append(s.dispatched, s.buffered...)
	s.dispatched, s.buffered = nil, nil
	return s.write(ctx, due)
}

func (s *session) write(ctx context.Context, sent [][]cursor.Event) error {
	events := slices.Concat(sent...)
	if len(events) == 0 {
		return nil
	}
	s.mu.Lock()
	takes := min(time.Duration(len(events))*s.kafka.perEvent, s.timeout)
	if takes > 0 {
		s.answered = time.Now().Add(takes) // a broker that throttles says for how long
	}
	s.mu.Unlock()
	return s.ask(ctx, request{name: "Flush", writes: true, takes: takes}, func() error {
		if err := s.alive(); err != nil {
			return err
		}
		s.answered = time.Now()
		for i := range events {
			if events[i].ID == 0 {
				s.fail(corrupted, "an event's memory was recycled before it was sent")
				return errNetwork
			}
			if reason := s.kafka.rules[events[i].Topic].refusal(&events[i]); reason != "" {
				s.count(rejected)
				return fmt.Errorf("%w: %s", engine.ErrRestart, reason)
			}
			if s.identity == uuid.Nil {
				s.deliver(events[i : i+1])
			} else {
				s.open = append(s.open, events[i])
			}
		}
		return nil
	})
}

func (s *session) Commit(ctx context.Context, checkpoint cursor.Checkpoint) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	return s.ask(ctx, request{name: "Commit", writes: true}, func() error {
		if err := s.alive(); err != nil {
			return err
		}
		s.logf("checkpoint %d: last id %d, floor %d, snapshot %v", checkpoint.Counter, checkpoint.LastID, checkpoint.Floor, checkpoint.Snapshot)
		if s.identity != uuid.Nil {
			s.kafka.log = append(s.kafka.log, commit{s.identity, checkpoint.Encode(), s.open})
			s.checkWhole(s.open)
			s.deliver(s.open)
		}
		s.open, s.began = nil, time.Time{}
		return nil
	})
}

func (s *session) Rest(ctx context.Context) error { return ctx.Err() }

// Close aborts nothing, which is the worst case: a commit that is on its way can still land.
func (s *session) Close() { time.Sleep(s.latency("Close")) }
