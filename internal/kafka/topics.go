package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// creationWait is how long a topic may stay unknown while no other appears.
// A broker that creates topics on demand calls them unknown until it has.
const creationWait = 1500 * time.Millisecond

// topic is what a session has read of a topic's metadata.
type topic struct {
	name       string
	partitions int32
	leaderless []int32
	refusal    string
	checked    time.Time
	batchLimit int32   // 0 until the first record
	doubts     *doubts // nil if Kafka has never refused one of its records
}

func (t *topic) refuses(e *cursor.Event) bool { return t.refusal != "" || e.Partition >= t.partitions }

// stranded reports whether an event's partition has no leader.
func (t *topic) stranded(e *cursor.Event) bool {
	switch {
	case len(t.leaderless) == 0:
		return false
	case e.Partition >= 0:
		return slices.Contains(t.leaderless, e.Partition)
	case e.Key != nil:
		return slices.Contains(t.leaderless, int32(byKey.Partition(&kgo.Record{Key: e.Key}, int(t.partitions))))
	}
	return len(t.leaderless) == int(t.partitions)
}

func (s *session) topic(name string) *topic {
	if s.lastTopic == nil || s.lastTopic.name != name {
		if s.lastTopic = s.topics[name]; s.lastTopic == nil {
			s.lastTopic = &topic{name: name, doubts: s.broker.refusals.doubts[name]}
			s.topics[name] = s.lastTopic
		}
	}
	return s.lastTopic
}

// LookUp implements [engine.Session]. It finds missing topics, partitions and leaders before a transaction has to fail on them.
func (s *session) LookUp(ctx context.Context, events iter.Seq[*cursor.Event]) error {
	stale := map[string]bool{}
	for e := range events {
		if t := s.topic(e.Topic); t.checked.IsZero() || t.stranded(e) || t.refuses(e) && !s.broker.refusals.fresh(t.checked) {
			t.checked, stale[t.name] = time.Now(), true
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return s.describe(ctx, slices.Collect(maps.Keys(stale)))
}

func (s *session) describe(ctx context.Context, names []string) error {
	refusals := s.broker.refusals
	for progress := time.Now(); len(names) > 0; {
		var response *kmsg.MetadataResponse
		err := s.client.within(ctx, requestTimeout, func(ctx context.Context) (err error) {
			// Like the Java client, we leave it to the broker whether topics are created on demand.
			response, err = s.metadata(ctx, true, names...)
			return err
		})
		if err != nil {
			return s.explain(err)
		}
		names = names[:0]
		waited := time.Since(progress)
		for _, answer := range response.Topics {
			t := s.topic(*answer.Topic)
			t.partitions, t.refusal, t.checked = int32(len(answer.Partitions)), "", time.Now()
			t.leaderless = t.leaderless[:0]
			for _, partition := range answer.Partitions {
				if partition.Leader < 0 {
					t.leaderless = append(t.leaderless, partition.Partition)
				}
			}
			switch err := kerr.ErrorForCode(answer.ErrorCode); {
			case err == nil:
				progress = time.Now()
				delete(refusals.missing, t.name)
			case errors.Is(err, kerr.TopicAuthorizationFailed):
				t.refusal = denied.reason(t.name, false)
			case errors.Is(err, kerr.InvalidTopicException):
				t.refusal = fmt.Sprintf("Kafka does not allow the topic name %q", t.name)
			case errors.Is(err, kerr.UnknownTopicOrPartition) && (refusals.missing[t.name] || waited > creationWait):
				t.refusal, refusals.missing[t.name] = fmt.Sprintf("the topic %q does not exist", t.name), true
			case waited > requestTimeout:
				return s.explain(fmt.Errorf("topic %q: %w", t.name, err))
			default:
				names = append(names, t.name)
			}
		}
		if len(names) > 0 {
			if err := pause(ctx, 50*time.Millisecond); err != nil {
				return err
			}
		}
	}
	return nil
}

// metadata asks a broker, not the client's cache.
func (s *session) metadata(ctx context.Context, create bool, topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = create
	for _, name := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: new(name)})
	}
	response, err := request.RequestWith(ctx, s.client)
	if err == nil && len(response.Topics) != len(topics) {
		err = fmt.Errorf("a broker described %d of %d topics", len(response.Topics), len(topics))
	}
	return response, err
}
