package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
	"github.com/outboxrelay/outbox-relay/internal/enlist"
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
	topics      map[string]*topic
	lastTopic   *topic
	batchLimits sync.Map // by topic, where it is not the default

	sending bool // a transaction is open, and no commit has been tried
	// One flight fills while Kafka works on the other.
	boarding, airborne *flight
	watch              watch
	roster             enlist.Roster
	scattered          bool
	markerTime         markerTime
	commitTook         time.Duration
}

func (b *Broker) newSession(ctx context.Context, producer engine.Producer) *session {
	s := &session{
		broker: b, ctx: ctx, timeout: producer.Timeout, source: producer.Source,
		checkpointTopic: CheckpointTopic(producer.Identity.Name), topics: map[string]*topic{},
		roster: enlist.Roster{Rested: true},
	}
	if producer.Identity.ID != uuid.Nil {
		s.id = TransactionalID(producer.Identity.Name, producer.Identity.ID)
	}
	s.boarding, s.airborne = newFlight(s.source, &s.watch), newFlight(s.source, &s.watch)
	s.airborne.takeOff(ctx)
	return s
}

func (s *session) Cluster() string { return s.cluster }

func (s *session) Timeout() time.Duration { return s.timeout }

func (s *session) begin() error {
	if s.sending {
		return nil
	}
	if s.watch.InDoubt() {
		return fmt.Errorf("%w: an EndTxn request was sent twice", engine.ErrRestart)
	}
	s.sending = true
	s.roster.Reset()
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
		s.boarding.produce(ctx, s.client, s.boarding.records.build(&events[i]))
	}
	return nil
}

// Dispatch implements [engine.Session].
func (s *session) Dispatch(ctx context.Context) error {
	if s.id == "" {
		// Nothing can be aborted, so no record may follow one that could yet fail.
		return s.flush(ctx)
	}
	return s.changeFlights(ctx)
}

// changeFlights fails if any record has. The client's own commit does not look.
func (s *session) changeFlights(ctx context.Context) error {
	s.roster.Submit(ctx, s.client.Client)
	s.boarding.takeOff(ctx)
	s.boarding, s.airborne = s.airborne, s.boarding
	err := s.boarding.land(ctx, s.client)
	if batches := s.watch.batches.Swap(0); batches > 0 {
		s.scattered = batches >= scatteredBatches
	}
	return s.failure(err)
}

// scatteredBatches is where a broker starts to spend more on a flight's batches than on its records.
const scatteredBatches = 128

// Scattered implements [engine.Session].
func (s *session) Scattered() bool { return s.scattered }

// flush waits until Kafka has taken every record.
func (s *session) flush(ctx context.Context) error {
	if err := s.changeFlights(ctx); err != nil {
		return err
	}
	return s.changeFlights(ctx)
}

// Commit implements [engine.Session].
func (s *session) Commit(ctx context.Context, checkpoint cursor.Checkpoint) error {
	if err := s.begin(); err != nil {
		return s.failure(err)
	}
	began := time.Now()
	if s.id != "" {
		s.boarding.produce(ctx, s.client, &kgo.Record{Topic: s.checkpointTopic, Key: []byte(s.id), Value: checkpoint.Encode()})
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	s.sending = false
	if s.id != "" {
		if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
			return s.failure(err)
		}
	}
	s.commitTook = time.Since(began)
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
