package dedupe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/endtxn"
	"github.com/outboxrelay/outbox-relay/internal/enlist"
)

const (
	transformRemedy = "stop the group and choose where to go on with kafka-consumer-groups --reset-offsets"
	// transactionTimeout is how long a dead member's open transaction can hold
	// back the outputs' readers. Handlers run before it begins.
	transactionTimeout = 10 * time.Second
	// resumePeriod is how often a waiting poll looks for a back-off that has ended.
	resumePeriod = 100 * time.Millisecond
)

var errEndInDoubt = errors.New("an EndTxn request was sent twice; a new producer epoch will fence the other copy")

// TransformFunc returns the records to produce for one input, if any. Each
// names its topic. Calls for different partitions run at once.
type TransformFunc func(ctx context.Context, rec *kgo.Record) ([]*kgo.Record, error)

// Transform joins the group and produces what transform returns for each
// record. The outputs and the input offsets commit in one Kafka transaction, so
// a reader of committed records sees each output once. Start more members to
// share the partitions.
//
// A record whose function fails or panics, or whose outputs Kafka refuses, is
// retried for ever while the other partitions go on. A member's partitions share
// its transactions, though, so a slow call delays them all. A timeout or a
// rebalance aborts the transaction, and its inputs are read again.
//
// Outputs carry the input's trace. Those of an input with an idempotency key
// get keys derived from it, unless they have their own, so that a [Consume]
// downstream recognises the outputs of a replayed event.
//
// Transform returns nil once ctx has ended and the member has left. It returns
// an error only for what needs a person: a wrong Config, [ErrTopicRecreated] or
// [ErrOffsetOutOfRange].
func Transform(ctx context.Context, cfg Config, transform TransformFunc) error {
	cfg, err := cfg.resolved()
	if err != nil {
		return err
	}
	if transform == nil {
		return errors.New("dedupe: Transform needs a function")
	}
	t := &transformer{
		member:          &member{Config: cfg},
		transform:       transform,
		transactionalID: cfg.Group + "." + cmp.Or(cfg.InstanceID, rand.Text()),
		inputs:          map[topicPartition]*input{},
	}
	return t.serve(ctx, t.runSession)
}

type transformer struct {
	*member
	transform       TransformFunc
	transactionalID string
	// inputs outlives sessions, so that a record that ends them still backs off.
	inputs map[topicPartition]*input
	// positions maps each owned topicPartition to its committed offset.
	positions sync.Map
	roster    enlist.Roster
}

// input is the retry state of one input partition.
type input struct {
	pace     pace
	failures int
	retryAt  time.Time
}

func (t *transformer) runSession(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	alive, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	t.positions.Clear()

	topics := &topicWatch{member: t.member, remedy: transformRemedy}
	ready := make(chan struct{})
	var ends endtxn.Watch
	session, err := kgo.NewGroupTransactSession(slices.Concat(
		[]kgo.Opt{kgo.TransactionTimeout(transactionTimeout)},
		t.clientOptions(alive,
			kgo.TransactionalID(t.transactionalID),
			kgo.WithHooks(&ends),
			kgo.OnPartitionsRevoked(t.forget),
			kgo.OnPartitionsLost(t.forget),
			kgo.AdjustFetchOffsetsFn(func(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
				<-ready
				err := t.retry(ctx, "cannot take over partitions", func(ctx context.Context) error { return t.take(ctx, topics, assigned) })
				if isA[fatalError](err) {
					end(err)
				}
				return assigned, err
			})),
		t.roster.Options())...)
	if err != nil {
		return fatalError{err}
	}
	topics.admin = kadm.NewClient(session.Client())
	close(ready)

	var chores sync.WaitGroup
	chores.Go(func() {
		end(topics.run(ctx, func(tp topicPartition, _ int64, _ time.Time) (int64, bool) {
			position, _ := t.positions.Load(tp)
			next, owned := position.(int64)
			return next, owned
		}))
	})
	end(t.poll(ctx, session, &ends, abandon))
	chores.Wait()
	leave(session.Client(), abandon)
	return context.Cause(ctx)
}

func (t *transformer) take(ctx context.Context, topics *topicWatch, assigned map[string]map[int32]kgo.Offset) error {
	bounds, err := topics.bounds(ctx, assigned)
	for tp, log := range bounds {
		next := assigned[tp.topic][tp.partition].EpochOffset().Offset
		if next < 0 { // The group has committed nothing here.
			next = log.start
		}
		if err := log.check(tp, next, transformRemedy); err != nil {
			return err
		}
		t.positions.Store(tp, next)
	}
	return err
}

func (t *transformer) forget(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
	for topic, partitions := range gone {
		for _, partition := range partitions {
			t.positions.Delete(topicPartition{topic, partition})
		}
	}
}

func (t *transformer) poll(stop context.Context, session *kgo.GroupTransactSession, ends *endtxn.Watch, abandon context.CancelFunc) error {
	client := session.Client()
	// This aborts what the last holder of the transactional id left open.
	if err := withTimeout(stop, func(ctx context.Context) error {
		_, _, err := client.ProducerID(ctx)
		return err
	}); err != nil {
		return fmt.Errorf("initialise transactional id %q: %w", t.transactionalID, err)
	}
	ctx, cancel := outlive(stop)
	defer cancel()
	for stop.Err() == nil {
		t.resumeDue(client)
		wait, cancel := context.WithTimeout(stop, resumePeriod)
		fetches := session.PollRecords(wait, t.BatchSize)
		cancel()
		if err := t.checkFetches(fetches, transformRemedy); err != nil {
			return err
		}
		if fetches.NumRecords() > 0 {
			r := newRound(t, session, fetches)
			r.transform(ctx, stop)
			if err := r.commit(ctx, abandon); err != nil {
				return err
			}
			if ends.InDoubt() {
				return errEndInDoubt
			}
		}
		session.AllowRebalance()
	}
	return nil
}

func (t *transformer) resumeDue(client *kgo.Client) {
	for topic, partitions := range client.PauseFetchPartitions(nil) {
		for _, partition := range partitions {
			if tp := (topicPartition{topic, partition}); time.Now().After(t.inputs[tp].retryAt) {
				client.ResumeFetchPartitions(tp.asSet())
			}
		}
	}
}
