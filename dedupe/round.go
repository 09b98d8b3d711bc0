package dedupe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/propagation"
)

var errRebalanced = errors.New("the group changed before the commit; the inputs will be read again")

// round is one poll of Transform, and its transaction. No rebalance completes
// on this member while it lasts.
type round struct {
	*transformer
	session *kgo.GroupTransactSession
	shares  map[topicPartition]*share
}

// share is one input partition's part in a round.
type share struct {
	*input
	records []*kgo.Record
	reached int // how many of records are transformed
	took    time.Duration
	outputs []output
	failure *Failure // of the function, at records[reached]

	mu      sync.Mutex
	refusal *Failure // of the first output that Kafka did not take
}

type output struct{ record, from *kgo.Record }

func newRound(t *transformer, session *kgo.GroupTransactSession, fetches kgo.Fetches) *round {
	r := &round{t, session, map[topicPartition]*share{}}
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if len(f.Records) == 0 {
			return
		}
		tp := topicPartition{f.Topic, f.Partition}
		if t.inputs[tp] == nil {
			t.inputs[tp] = &input{pace: newPace(t.BatchSize)}
		}
		if r.shares[tp] == nil {
			r.shares[tp] = &share{input: t.inputs[tp]}
		}
		r.shares[tp].records = append(r.shares[tp].records, f.Records...)
	})
	return r
}

// transform runs each partition's records until one fails or time is up.
func (r *round) transform(ctx, stop context.Context) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, r.Timeout+batchTime)
	defer cancel()
	var partitions sync.WaitGroup
	for _, s := range r.shares {
		if began.Before(s.retryAt) {
			continue
		}
		partitions.Go(func() {
			defer func() { s.took = time.Since(began) }()
			for _, rec := range s.pace.next(s.records) {
				if !rec.Attrs.IsControl() {
					if s.reached > 0 && (time.Since(began) >= batchTime || stop.Err() != nil) {
						return
					}
					if err := r.transformOne(ctx, s, rec); err != nil {
						s.failure = &Failure{Err: err, Record: rec}
						return
					}
				}
				s.reached++
			}
		})
	}
	partitions.Wait()
}

func (r *round) transformOne(ctx context.Context, s *share, in *kgo.Record) error {
	id, err := r.identity(in)
	if err != nil {
		return err
	}
	return call(ctx, r.Group, in, func(ctx context.Context, rec *kgo.Record) error {
		outs, err := r.transformer.transform(ctx, rec)
		if err != nil {
			return err
		}
		if slices.Contains(outs, nil) {
			return ownError{errors.New("the function returned a nil record")}
		}
		for i, out := range outs {
			out = &kgo.Record{
				Topic: out.Topic, Partition: out.Partition, Timestamp: out.Timestamp,
				Key: out.Key, Value: out.Value, Headers: slices.Clone(out.Headers),
			}
			inherit(ctx, out, in, id, r.Group, i)
			s.outputs = append(s.outputs, output{out, in})
		}
		return nil
	})
}

// inherit gives the nth output of in a trace context and an idempotency key,
// unless the function chose its own. A copy of the input's is no choice: two
// outputs with one key would be taken for duplicates.
func inherit(ctx context.Context, out, in *kgo.Record, id identity, group string, n int) {
	chosen := func(header string) bool {
		value := lastHeader(out, header)
		return len(value) > 0 && !bytes.Equal(value, lastHeader(in, header))
	}
	if !chosen("traceparent") {
		propagation.TraceContext{}.Inject(ctx, headerCarrier{out})
	}
	if id.known() && !chosen(keyHeader) {
		deleteHeaders(out, sourceHeader)
		headerCarrier{out}.Set(keyHeader, fmt.Sprintf("%x-%d", id.digest(group, in.Topic), n))
	}
}

// commit sends the outputs and ends the transaction, and then has the client
// fetch again whatever did not commit. An error ends the session.
func (r *round) commit(ctx context.Context, abandon context.CancelFunc) error {
	// A request that was sent ignores its context, so the deadline closes the client.
	ctx, cancel := context.WithTimeout(ctx, r.session.Client().OptValue(kgo.TransactionTimeout).(time.Duration)+stopGrace)
	defer cancel()
	defer context.AfterFunc(ctx, abandon)()

	if err := r.session.Begin(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	sent := r.send(ctx)
	committed, err := r.session.End(kgo.PreTxnCommitFnContext(ctx, r.limitOffsets), kgo.TransactionEndTry(sent))

	if sent && !committed && err == nil {
		r.fail("a transaction was aborted", Failure{Err: errRebalanced, Attempt: 1})
	}

	rewind := map[string]map[int32]kgo.EpochOffset{}
	for tp, s := range r.shares {
		r.conclude(tp, s, committed, err)
		if !committed {
			s.reached = 0
		}
		if s.reached < len(s.records) {
			if rewind[tp.topic] == nil {
				rewind[tp.topic] = map[int32]kgo.EpochOffset{}
			}
			rewind[tp.topic][tp.partition] = kgo.EpochOffset{Epoch: -1, Offset: s.records[s.reached].Offset}
		}
	}
	if err != nil {
		return fmt.Errorf("end a transaction: %w", err)
	}
	r.session.Client().SetOffsets(rewind)
	return nil
}

// send reports whether Kafka took every output. The client would commit without some.
func (r *round) send(ctx context.Context) bool {
	r.roster.Reset()
	var pending sync.WaitGroup
	for _, s := range r.shares {
		for _, out := range s.outputs {
			pending.Add(1)
			r.session.Produce(ctx, out.record, func(_ *kgo.Record, err error) {
				defer pending.Done()
				if err != nil {
					s.refuse(out, err)
				}
			})
		}
	}
	r.roster.Submit(ctx, r.session.Client())
	if err := r.session.Client().Flush(ctx); err != nil {
		return false
	}
	pending.Wait() // Flush does not wait for a record that ctx failed.
	for _, s := range r.shares {
		if s.refused() != nil {
			return false
		}
	}
	return ctx.Err() == nil
}

func (s *share) refuse(out output, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal == nil || out.from.Offset < s.refusal.Record.Offset {
		s.refusal = &Failure{Err: ownError{fmt.Errorf("produce to topic %q: %w", out.record.Topic, err)}, Record: out.from}
	}
}

func (s *share) refused() *Failure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal
}

// limitOffsets keeps the commit from passing records that were polled and not transformed.
func (r *round) limitOffsets(req *kmsg.TxnOffsetCommitRequest) error {
	for _, topic := range req.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			if s := r.shares[topicPartition{topic.Topic, p.Partition}]; s != nil && s.reached < len(s.records) {
				p.Offset, p.LeaderEpoch = s.records[s.reached].Offset, -1
			}
		}
	}
	return nil
}

// conclude reports a share's outcome, and makes its partition wait if it failed.
func (r *round) conclude(tp topicPartition, s *share, committed bool, endErr error) {
	handled := countData(s.records[:s.reached])
	if committed && s.reached > 0 {
		next := s.records[s.reached-1].Offset + 1
		s.failures = 0
		s.pace.succeeded(handled, s.took, time.Now())
		r.positions.Store(tp, next)
		r.committed(Commit{Topic: tp.topic, Partition: tp.partition, NextOffset: next, Handled: handled, Outputs: len(s.outputs)})
	}
	failure := s.failure
	if refusal := s.refused(); refusal != nil {
		failure = refusal
		s.pace.suspect = refusal.Record.Offset
	} else if endErr != nil {
		s.pace.shrink(handled) // The batch may be too large for the transaction timeout.
	}
	if failure != nil {
		s.failures++
		failure.Attempt = s.failures
		s.retryAt = time.Now().Add(backoff(s.failures, r.MaxBackoff))
		r.fail("a record failed, and will be retried", *failure)
	}
	if time.Now().Before(s.retryAt) {
		r.session.Client().PauseFetchPartitions(tp.asSet())
	}
}
