package dedupe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const watchPeriod = time.Second

// logBounds is what Kafka holds of a partition.
type logBounds struct {
	topicID    [16]byte
	start, end int64
}

func (b logBounds) check(tp topicPartition, offset int64, remedy string) error {
	if offset < b.start || offset > b.end {
		return fatalError{fmt.Errorf("%v: %w: it is %d, and the log runs from %d to %d; %s",
			tp, ErrOffsetOutOfRange, offset, b.start, b.end, remedy)}
	}
	return nil
}

// topicWatch asks Kafka about the topics of one session.
type topicWatch struct {
	*member
	admin  *kadm.Client
	remedy string   // what an operator does about an offset that cannot be used
	ids    sync.Map // topic -> its id when the session first saw it
}

func (w *topicWatch) recreated(topic string) error {
	return fatalError{fmt.Errorf("%s: %w; %s", topic, ErrTopicRecreated, w.remedy)}
}

// identify returns the ids of the topics, or an error if one is missing or has changed.
func (w *topicWatch) identify(ctx context.Context, topics []string) (kadm.TopicDetails, error) {
	details, err := w.admin.ListTopicsWithInternal(ctx, topics...)
	if err != nil {
		return nil, err
	}
	for topic, detail := range details {
		if detail.Err != nil {
			err = errors.Join(err, fmt.Errorf("topic %s: %w", topic, detail.Err))
		} else if first, _ := w.ids.LoadOrStore(topic, detail.ID); first != detail.ID {
			return nil, w.recreated(topic)
		}
	}
	return details, err
}

// bounds describes the partitions of a new assignment.
func (w *topicWatch) bounds(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[topicPartition]logBounds, error) {
	if len(assigned) == 0 {
		return nil, nil
	}
	topics := slices.Collect(maps.Keys(assigned))
	details, err := w.identify(ctx, topics)
	if err != nil {
		return nil, err
	}
	// A failure matters only if it leaves out one of our partitions.
	starts, startErr := w.admin.ListStartOffsets(ctx, topics...)
	ends, endErr := w.admin.ListEndOffsets(ctx, topics...)
	bounds := map[topicPartition]logBounds{}
	for topic, partitions := range assigned {
		for partition := range partitions {
			tp := topicPartition{topic, partition}
			start, hasStart := starts.Lookup(topic, partition)
			end, hasEnd := ends.Lookup(topic, partition)
			if !hasStart || !hasEnd || start.Err != nil || end.Err != nil {
				return nil, errors.Join(fmt.Errorf("no offsets for %v", tp), startErr, endErr, start.Err, end.Err)
			}
			bounds[tp] = logBounds{details[topic].ID, start.Offset, end.Offset}
		}
	}
	return bounds, nil
}

// run reports lag and looks out for a recreated topic, until ctx ends. observe
// learns where a partition ended at some moment after asked, and returns the
// committed offset if the partition is this member's.
func (w *topicWatch) run(ctx context.Context, observe func(tp topicPartition, end int64, asked time.Time) (next int64, owned bool)) error {
	return w.every(ctx, watchPeriod, "cannot read the topics' ends", func(ctx context.Context) error {
		_, missing := w.identify(ctx, w.Topics)
		if isA[fatalError](missing) {
			return missing
		}
		asked := time.Now()
		ends, err := w.admin.ListEndOffsets(ctx, w.Topics...)
		ends.Each(func(end kadm.ListedOffset) {
			if end.Err != nil {
				return
			}
			next, owned := observe(topicPartition{end.Topic, end.Partition}, end.Offset, asked)
			if owned && w.Hooks.OnLag != nil {
				w.Hooks.OnLag(Lag{end.Topic, end.Partition, max(0, end.Offset-next)})
			}
		})
		if missing != nil {
			return missing
		}
		return err
	})
}
