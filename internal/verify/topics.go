package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/outboxrelay/outbox-relay/internal/inspect"
)

const (
	// clockSkew is how far the clocks of Postgres, the relay and Kafka may differ.
	clockSkew = 5 * time.Minute
	// maxRounds bounds the following of a compacted topic that is written faster than we read.
	maxRounds = 8
)

// topic is what can explain a missing record.
type topic struct {
	name        string
	index       int32
	hasReleased bool
	readUpTo    map[int32]int64 // by partition

	compacted     bool
	tombstoneLife time.Duration
	// A record may be deleted once it is older than life, but only those from before deletedUpTo have been.
	life        time.Duration
	deletedUpTo time.Time
}

func (v *verifier) topic(name string) *topic {
	if v.topicByName[name] == nil {
		v.topicByName[name] = &topic{name: name, index: int32(len(v.topics)), readUpTo: map[int32]int64{}}
		v.topics = append(v.topics, v.topicByName[name])
	}
	return v.topicByName[name]
}

func (t *topic) mayHaveExpired(written time.Time) bool {
	return written.Before(t.deletedUpTo) && time.Since(written) > t.life
}

// readTopics fingerprints the records. A topic that does not exist has none.
func (v *verifier) readTopics(ctx context.Context) error {
	names, err := v.describeTopics(ctx)
	if err != nil || names == nil {
		return err
	}
	// While we read, compaction can remove a record for a newer one that lies beyond
	// the end we set out for. So compacted topics are followed until little is new.
	compacted := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !v.topicByName[name].compacted })
	for round, topics := 0, names; len(topics) > 0; round, topics = round+1, compacted {
		start := time.Now()
		if err := v.readOn(ctx, topics); err != nil {
			return err
		}
		if round == maxRounds || round > 0 && time.Since(start) < time.Second {
			break
		}
	}
	return v.findDeletions(ctx, names)
}

// readOn reads the topics from where the last call ended to their present ends.
func (v *verifier) readOn(ctx context.Context, topics []string) error {
	spans, err := v.spans(ctx, topics)
	if err != nil {
		return err
	}
	var done, total int64
	for i := range spans {
		s, t := &spans[i], v.topicByName[spans[i].topic]
		s.start, t.readUpTo[s.partition] = max(s.start, t.readUpTo[s.partition]), s.end
		total += s.end - s.start
	}
	for _, s := range spans {
		v.Progress("reading Kafka", done, total)
		index := v.topicByName[s.topic].index
		batches := map[int64]int64{} // by producer, the first offset of its open transaction
		for record, err := range v.records(ctx, s) {
			if err != nil {
				return fmt.Errorf("read topic %s, partition %d: %w", s.topic, s.partition, err)
			}
			if record.Attrs.IsControl() {
				delete(batches, record.ProducerID)
				continue
			}
			e := v.fingerprint.of(record)
			e.Topic, e.At, e.Partition, e.Offset, e.Batch = index, record.Timestamp.UnixMilli(), s.partition, record.Offset, record.Offset
			if first, open := batches[record.ProducerID]; open {
				e.Batch = first
			} else if record.Attrs.IsTransactional() {
				batches[record.ProducerID] = record.Offset
			}
			v.entries.add(e)
			if v.entries.count%1024 == 0 {
				v.Progress("reading Kafka", done+record.Offset-s.start, total)
			}
		}
		done += s.end - s.start
	}
	return nil
}

// describeTopics reads the clean-up policies, and returns the topics that exist.
func (v *verifier) describeTopics(ctx context.Context) (existing []string, err error) {
	var names []string
	for _, t := range v.topics {
		names = append(names, t.name)
	}
	described, err := v.admin.DescribeTopicConfigs(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("read the topics' settings, which takes the DescribeConfigs ACL: %w", err)
	}
	for _, resource := range described {
		if errors.Is(resource.Err, kerr.UnknownTopicOrPartition) {
			continue
		} else if resource.Err != nil {
			return nil, fmt.Errorf("read the settings of topic %s: %w", resource.Name, resource.Err)
		}
		existing = append(existing, resource.Name)
		settings := inspect.Settings(resource)
		t := v.topicByName[resource.Name]
		t.compacted = strings.Contains(settings["cleanup.policy"], "compact")
		t.tombstoneLife, t.life = lifetime(settings["delete.retention.ms"]), lifetime(settings["retention.ms"])
		if !strings.Contains(settings["cleanup.policy"], "delete") {
			t.life = math.MaxInt64
		} else if cmp.Or(settings["retention.bytes"], "-1") != "-1" {
			t.life = 0
		}
	}
	return existing, nil
}

// lifetime reads a setting in milliseconds, where -1 is for ever.
func lifetime(setting string) time.Duration {
	ms, err := strconv.ParseInt(setting, 10, 64)
	if err != nil || ms < 0 || ms > math.MaxInt64/int64(time.Millisecond) {
		return math.MaxInt64
	}
	return time.Duration(ms) * time.Millisecond
}

// findDeletions comes after the reading, since Kafka may delete during it.
func (v *verifier) findDeletions(ctx context.Context, names []string) error {
	starts, err := inspect.Listed(v.admin.ListStartOffsets(ctx, names...))
	if err != nil {
		return err
	}
	firsts, err := inspect.Listed(v.admin.ListOffsetsAfterMilli(ctx, 0, names...))
	if err != nil {
		return err
	}
	starts.Each(func(start kadm.ListedOffset) {
		upTo := time.Now()
		if first, _ := firsts.Lookup(start.Topic, start.Partition); first.Timestamp > 0 {
			upTo = time.UnixMilli(first.Timestamp)
		}
		if t := v.topicByName[start.Topic]; start.Offset > 0 && upTo.Add(clockSkew).After(t.deletedUpTo) {
			t.deletedUpTo = upTo.Add(clockSkew)
		}
	})
	return nil
}
