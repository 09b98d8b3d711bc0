package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// Only closed segments are compacted, so they are kept small.
var checkpointTopicConfig = map[string]*string{
	"cleanup.policy": new("compact"),
	"segment.bytes":  new("16777216"),
	"segment.ms":     new("3600000"),
}

// findCheckpointTopic checks that these are the brokers that the identity has
// published to. For an identity that has not, it creates the topic.
func (s *session) findCheckpointTopic(ctx context.Context, cluster string) error {
	response, err := s.metadata(ctx, false, s.checkpointTopic)
	if err != nil {
		return err
	}
	if s.cluster = "unnamed"; response.ClusterID != nil && *response.ClusterID != "" {
		s.cluster = *response.ClusterID
	}
	if cluster != "" && cluster != s.cluster {
		return &engine.Fault{Final: true,
			Err:    fmt.Errorf("this database publishes to the Kafka cluster %s, but these brokers are of the cluster %s", cluster, s.cluster),
			Remedy: "correct RELAY_BROKERS or, to move for good, run `relay repair checkpoint`"}
	}
	err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	switch {
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
		return err
	case cluster != "":
		s.checkpointTopicGone = true
		return nil
	}
	_, err = kadm.NewClient(s.client.Client).CreateTopic(ctx, 1, -1, checkpointTopicConfig, s.checkpointTopic)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	} else if err != nil && !kerr.IsRetriable(err) && errors.As(err, new(*kerr.Error)) {
		return &engine.Fault{Err: fmt.Errorf("kafka: create the checkpoint topic: %w", err),
			Remedy: fmt.Sprintf("allow Create on the topic %q, or create it with one partition and cleanup.policy=compact", s.checkpointTopic)}
	}
	return err
}

// LastCheckpoint implements [engine.Session].
//
// It first appends a record that it then aborts. Only the partition's true
// leader can acknowledge that, so its offset lies beyond every checkpoint and
// marker of the fenced predecessors, where a stale leader's high watermark might not.
func (s *session) LastCheckpoint(ctx context.Context) (*cursor.Checkpoint, error) {
	if s.checkpointTopicGone {
		return nil, s.explain(s.confirmCheckpointTopicGone(ctx))
	}
	end := &kgo.Record{Topic: s.checkpointTopic, Key: []byte(s.id + ".end")}
	err := s.client.within(ctx, requestTimeout, func(ctx context.Context) error {
		if err := s.client.BeginTransaction(); err != nil {
			return err
		}
		sent := kgo.AbortingFirstErrPromise(s.client.Client)
		s.client.Produce(ctx, end, sent.Promise())
		if err := s.client.Flush(ctx); err != nil {
			return err
		}
		if err := sent.Err(); err != nil {
			return err
		}
		return s.client.EndTransaction(ctx, kgo.TryAbort)
	})
	if err != nil {
		return nil, s.explain(err)
	}

	// The topic may be long and shared, so search back from its end in growing windows.
	for window := int64(256); ; window *= 16 {
		from := max(end.Offset-window, 0)
		value, err := s.lastCommitted(ctx, from, end.Offset)
		if err != nil || value == nil && from == 0 {
			return nil, s.explain(err)
		}
		if value != nil {
			checkpoint, err := cursor.DecodeCheckpoint(value)
			if err != nil {
				return nil, &engine.Fault{Final: true, Err: fmt.Errorf("cannot read the checkpoint in %s: %w", s.checkpointTopic, err),
					Remedy: "run the newest relay or, if the record is damaged, `relay repair checkpoint`"}
			}
			return &checkpoint, s.Rest(ctx)
		}
	}
}

// confirmCheckpointTopicGone makes sure that one broker's stale metadata does not stop the relay.
func (s *session) confirmCheckpointTopicGone(ctx context.Context) error {
	return s.client.within(ctx, requestTimeout, func(ctx context.Context) error {
		for range 5 {
			if err := pause(ctx, 200*time.Millisecond); err != nil {
				return err
			}
			response, err := s.metadata(ctx, false, s.checkpointTopic)
			if err != nil {
				return err
			}
			if response.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
				return fmt.Errorf("%w: the checkpoint topic has appeared", engine.ErrRestart)
			}
		}
		return nil
	})
}

// lastCommitted returns the value of the identity's last committed record between two offsets.
// It reads uncommitted and follows the markers itself, because another
// producer's open transaction can hold a read_committed reader below our checkpoint.
func (s *session) lastCommitted(ctx context.Context, from, end int64) (value []byte, err error) {
	start := kgo.NewOffset().At(from)
	reader, err := s.broker.newClient(s.ctx,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{s.checkpointTopic: {0: start}}),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.KeepControlRecords(), kgo.DisableFetchSessions())
	if err != nil {
		return nil, err
	}
	defer reader.close()

	open := map[int64][]byte{} // by producer id
	for reached := false; !reached && err == nil; {
		err = reader.within(ctx, requestTimeout, func(ctx context.Context) error {
			fetches := reader.PollFetches(ctx)
			for r := range fetches.RecordsAll() {
				if reached = r.Offset >= end; reached {
					break
				}
				if !r.Attrs.IsControl() {
					if string(r.Key) == s.id && r.Attrs.IsTransactional() {
						open[r.ProducerID] = r.Value
					}
				} else if last, ok := open[r.ProducerID]; ok {
					var marker kmsg.ControlRecordKey
					if err := marker.ReadFrom(r.Key); err != nil {
						return err
					}
					if delete(open, r.ProducerID); marker.Type == kmsg.ControlRecordKeyTypeCommit {
						value = last
					}
				}
			}
			return fetches.Err()
		})
	}
	if err == nil && len(open) > 0 {
		err = errors.New("a checkpoint of a fenced session has no marker; `relay doctor` finds hanging transactions")
	}
	return value, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
