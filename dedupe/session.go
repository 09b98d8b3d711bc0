package dedupe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// mirrorMark is the metadata of the offsets that we copy to Kafka.
	mirrorMark    = "copy of inbox.offsets"
	consumeRemedy = "choose where to go on with dedupe.MoveOffsets or inbox.move_offset"
)

// session is one Kafka client's time in the group, for Consume.
type session struct {
	*consumer
	ctx    context.Context
	end    context.CancelCauseFunc
	ready  chan struct{} // closed once client and topics are set
	client *kgo.Client
	topics *topicWatch

	mu    sync.Mutex
	owned map[topicPartition]*partition
}

func (c *consumer) runSession(ctx context.Context) error {
	s := &session{consumer: c, ready: make(chan struct{}), owned: map[topicPartition]*partition{}}
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	alive, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	var err error
	s.client, err = kgo.NewClient(c.clientOptions(alive,
		kgo.AdjustFetchOffsetsFn(s.assign),
		kgo.OnPartitionsRevoked(func(ctx context.Context, _ *kgo.Client, revoked map[string][]int32) {
			s.mirrorLast(ctx, s.release(revoked))
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { s.release(lost) }),
	)...)
	if err != nil {
		return fatalError{err}
	}
	s.topics = &topicWatch{member: c.member, admin: kadm.NewClient(s.client), remedy: consumeRemedy}
	close(s.ready)

	var chores sync.WaitGroup
	chores.Go(func() { s.end(s.topics.run(s.ctx, s.observe)) })
	chores.Go(func() { s.end(s.every(s.ctx, watchPeriod, "cannot use the database", s.checkOwnership)) })
	chores.Go(func() {
		s.end(s.every(s.ctx, watchPeriod, "cannot copy the offsets to Kafka", func(ctx context.Context) error {
			return s.mirror(ctx, s.partitions())
		}))
	})
	chores.Go(func() { s.prune(s.ctx) })
	s.poll()
	chores.Wait()

	last := s.partitions()
	s.stop(last)
	s.mirrorLast(alive, last)
	leave(s.client, abandon)
	s.stop(s.partitions()) // An assignment may have been under way.
	return context.Cause(s.ctx)
}

func (s *session) poll() {
	for s.ctx.Err() == nil {
		fetches := s.client.PollFetches(s.ctx)
		if err := s.checkFetches(fetches, consumeRemedy); err != nil {
			s.end(err)
			break
		}
		fetches.EachPartition(func(f kgo.FetchTopicPartition) {
			if p := s.partition(topicPartition{f.Topic, f.Partition}); p != nil && len(f.Records) > 0 {
				p.queue.push(f.Records)
			}
		})
		s.client.AllowRebalance()
	}
	s.client.AllowRebalance()
}

// assign takes new partitions in Postgres, and has the client fetch from the
// offsets stored there.
func (s *session) assign(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-s.ready
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()

	taken := map[topicPartition]*partition{}
	err := s.retry(ctx, "cannot take over partitions", func(ctx context.Context) error { return s.take(ctx, assigned, taken) })
	if err != nil {
		if isA[fatalError](err) {
			s.end(err)
		}
		return nil, err
	}
	offsets := map[string]map[int32]kgo.Offset{}
	for tp, p := range taken {
		s.release(tp.asSet())
		if offsets[tp.topic] == nil {
			offsets[tp.topic] = map[int32]kgo.Offset{}
		}
		offsets[tp.topic][tp.partition] = kgo.NoResetOffset().At(p.next.Load()).WithEpoch(p.leaderEpoch)
		s.Logger.Debug("dedupe: took a partition", "topic", tp.topic, "partition", tp.partition, "offset", p.next.Load())
		p.start()
		s.mu.Lock()
		s.owned[tp] = p
		s.mu.Unlock()
	}
	return offsets, nil
}

// take adds to taken those of the assigned partitions that it lacks.
func (s *session) take(ctx context.Context, assigned map[string]map[int32]kgo.Offset, taken map[topicPartition]*partition) error {
	bounds, err := s.topics.bounds(ctx, assigned)
	if err != nil {
		return err
	}
	inKafka, err := s.topics.admin.FetchOffsets(ctx, s.Group)
	if err != nil {
		return err
	}
	for tp, log := range bounds {
		if taken[tp] != nil {
			continue
		}
		// A group that ran without this package goes on where it was. Our own
		// copy says nothing about a database that has no row for the partition.
		first := log.start
		if o, ok := inKafka.Lookup(tp.topic, tp.partition); ok && o.Err != nil {
			return o.Err
		} else if ok && o.At >= 0 && o.Metadata != mirrorMark {
			first = o.At
		}

		p := newPartition(s, tp)
		var next int64
		var topicID pgtype.UUID
		err := s.pool.QueryRow(ctx, `SELECT id, owner, topic_id, next_offset, leader_epoch FROM inbox.take_partition($1, $2, $3, $4, $5)`,
			s.Group, tp.topic, tp.partition, pgtype.UUID{Bytes: log.topicID, Valid: true}, first,
		).Scan(&p.id, &p.owner, &topicID, &next, &p.leaderEpoch)
		if err != nil {
			return fmt.Errorf("%v: %w", tp, explainSetUp(err))
		}
		if topicID.Bytes != log.topicID {
			return s.topics.recreated(tp.topic)
		}
		// The last owner may have gone past the end that we saw. An offset that
		// really is beyond the end fails the first fetch.
		if next < log.start {
			return log.check(tp, next, consumeRemedy)
		}
		p.next.Store(next)
		taken[tp] = p
	}
	return nil
}

func (s *session) partition(tp topicPartition) *partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned[tp]
}

func (s *session) partitions() []*partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.owned))
}

// release stops the named partitions, and returns those that were running.
func (s *session) release(named map[string][]int32) (released []*partition) {
	for topic, numbers := range named {
		for _, number := range numbers {
			if p := s.partition(topicPartition{topic, number}); p != nil {
				released = append(released, p)
			}
		}
	}
	s.stop(released)
	return released
}

func (s *session) stop(partitions []*partition) {
	s.mu.Lock()
	for _, p := range partitions {
		delete(s.owned, p.topicPartition)
		p.cancel()
	}
	s.mu.Unlock()
	for _, p := range partitions {
		<-p.stopped
	}
}

func (s *session) observe(tp topicPartition, end int64, asked time.Time) (int64, bool) {
	p := s.partition(tp)
	if p == nil {
		return 0, false
	}
	p.milestone.CompareAndSwap(nil, &milestone{end, asked})
	return p.next.Load(), true
}

// checkOwnership notices a moved offset on a partition that runs no batches.
func (s *session) checkOwnership(ctx context.Context) error {
	partitions := s.partitions()
	if len(partitions) == 0 {
		return nil
	}
	ids, owners, offsets := make([]int64, len(partitions)), make([]pgtype.UUID, len(partitions)), make([]int64, len(partitions))
	for i, p := range partitions {
		ids[i], owners[i], offsets[i] = p.id, p.owner, p.next.Load()
	}
	rows, _ := s.pool.Query(ctx, `
		SELECT n - 1 FROM unnest($1::bigint[], $2::uuid[], $3::bigint[]) WITH ORDINALITY mine (id, owner, next_offset, n)
		WHERE NOT EXISTS (SELECT FROM inbox.offsets o WHERE o.id = mine.id AND o.owner = mine.owner AND o.next_offset >= mine.next_offset)`,
		ids, owners, offsets)
	lost, err := pgx.CollectRows(rows, pgx.RowTo[int])
	for _, i := range lost {
		if p := partitions[i]; s.partition(p.topicPartition) == p {
			s.end(fmt.Errorf("%v: %w", p.topicPartition, errFenced))
		}
	}
	return err
}

// mirror copies changed offsets to Kafka, for lag tools.
func (s *session) mirror(ctx context.Context, partitions []*partition) error {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for _, p := range partitions {
		if next := p.next.Load(); next != p.mirrored.Load() {
			if offsets[p.topic] == nil {
				offsets[p.topic] = map[int32]kgo.EpochOffset{}
			}
			offsets[p.topic][p.partition] = kgo.EpochOffset{Epoch: -1, Offset: next}
		}
	}
	if len(offsets) == 0 {
		return nil
	}
	ctx = kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		for _, topic := range req.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = new(mirrorMark)
			}
		}
		return nil
	})
	var failed error
	s.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
		if failed = err; err != nil {
			return
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					failed = err
				}
			}
		}
	})
	if errors.Is(failed, kerr.RebalanceInProgress) || errors.Is(failed, kerr.IllegalGeneration) {
		return nil // Routine; the next round, or the next owner, copies them.
	}
	for _, p := range partitions {
		if o, ok := offsets[p.topic][p.partition]; ok && failed == nil {
			p.mirrored.Store(o.Offset)
		}
	}
	return failed
}

// mirrorLast makes one attempt for partitions that the member gives up.
func (s *session) mirrorLast(ctx context.Context, partitions []*partition) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	if err := s.mirror(ctx, partitions); err != nil {
		s.Logger.Debug("dedupe: cannot copy the last offsets to Kafka", "error", err)
	}
}
