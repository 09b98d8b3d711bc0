package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 8
	// patience is how long a side may deliver nothing before its run fails.
	patience = time.Minute
)

// site is a Kafka cluster, and the way from a side to the servers.
type site struct {
	admin *kadm.Client
	// seeds serve the benchmark's own clients, which are never delayed.
	seeds []string
	// sideSeeds and postgresProxy, if that is set, serve the side being measured.
	sideSeeds     []string
	postgresProxy string
}

func newSite(seeds []string) (*site, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(10*time.Millisecond))
	return &site{admin: admin, seeds: seeds, sideSeeds: seeds}, err
}

func (at *site) close() { at.admin.Close() }

// createTopics makes topics whose records carry the broker's time, and waits for their leaders.
func (at *site) createTopics(ctx context.Context, partitionsEach int, topics ...string) error {
	configs := map[string]*string{"message.timestamp.type": new("LogAppendTime")}
	created, err := at.admin.CreateTopics(ctx, int32(partitionsEach), -1, configs, topics...)
	if err = errors.Join(err, created.Error()); err != nil {
		return fmt.Errorf("create topics: %w", err)
	}
	return poll(ctx, 20*time.Millisecond, func() (bool, error) {
		ends, err := at.admin.ListEndOffsets(ctx, topics...)
		return err == nil && ends.Error() == nil && len(ends) == len(topics), nil
	})
}

func (at *site) deleteTopics(ctx context.Context, topics ...string) {
	cleanUp(ctx, "delete topics", func(ctx context.Context) error {
		_, err := at.admin.DeleteTopics(ctx, topics...)
		return err
	})
}

// withTopic lends use a new topic.
func (at *site) withTopic(ctx context.Context, use func(topic string) error) error {
	topic := uniqueName()
	defer at.deleteTopics(ctx, topic)
	if err := at.createTopics(ctx, partitions, topic); err != nil {
		return err
	}
	return use(topic)
}

// offsets holds an offset for each topic and partition.
type offsets map[string]map[int32]int64

func (o offsets) sum() (total int64) {
	for _, topic := range o {
		for _, offset := range topic {
			total += offset
		}
	}
	return total
}

func (at *site) stableOffsets(ctx context.Context, topics []string) (offsets, error) {
	listed, err := at.admin.ListCommittedOffsets(ctx, topics...)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	stable := offsets{}
	for topic, ends := range listed {
		stable[topic] = map[int32]int64{}
		for partition, end := range ends {
			stable[topic][partition] = end.Offset
		}
	}
	return stable, nil
}

// watch is what topics gain from some moment on.
type watch struct {
	site   *site
	topics []string
	from   offsets
}

func (at *site) watch(ctx context.Context, topics ...string) (*watch, error) {
	from, err := at.stableOffsets(ctx, topics)
	return &watch{at, topics, from}, err
}

// consumer reads the committed records of the watch.
func (w *watch) consumer(opts ...kgo.Opt) (*kgo.Client, error) {
	start := map[string]map[int32]kgo.Offset{}
	for topic, from := range w.from {
		start[topic] = map[int32]kgo.Offset{}
		for partition, offset := range from {
			start[topic][partition] = kgo.NewOffset().At(offset)
		}
	}
	return kgo.NewClient(append(opts, kgo.SeedBrokers(w.site.seeds...), kgo.ConsumePartitions(start),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
}

// settle waits until the topics have gained enough offsets for the events and
// stand still. It reads no record, so it takes next to nothing from the side.
func (w *watch) settle(ctx context.Context, events int, failure func(context.Context) error) error {
	period := 100*time.Millisecond + time.Duration(len(w.topics))*200*time.Microsecond
	last, moved := int64(0), time.Now()
	return poll(ctx, period, func() (bool, error) {
		stable, err := w.site.stableOffsets(ctx, w.topics)
		if err != nil {
			return false, err
		}
		switch gained := stable.sum() - w.from.sum(); {
		case gained != last:
			last, moved = gained, time.Now()
		case gained >= int64(events):
			return true, nil
		case time.Since(moved) > patience:
			return false, fmt.Errorf("stalled after about %d of %d events", gained, events)
		case time.Since(moved) > time.Second:
			return false, failure(ctx)
		}
		return false, nil
	})
}

// verify checks that each of the events arrived once and intact. It returns the
// time, by the broker's clock, from the first append to the last append or commit.
func (w *watch) verify(ctx context.Context, size, events int) (time.Duration, error) {
	client, err := w.consumer(kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond), kgo.FetchMaxPartitionBytes(4<<20))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	reached := offsets{}
	for topic, from := range w.from {
		reached[topic] = maps.Clone(from)
	}
	list := newChecklist(payloadsOf(size), 0, events)
	var first, last time.Time
	for end := int64(-1); end < 0 || reached.sum() < end; {
		limited, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(limited)
		cancel()
		if err := fetches.Err(); err != nil {
			return 0, fmt.Errorf("%d of %d events arrived: %w", list.arrived, events, err)
		}
		for record := range fetches.RecordsAll() {
			reached[record.Topic][record.Partition] = record.Offset + 1
			if first.IsZero() || record.Timestamp.Before(first) {
				first = record.Timestamp
			}
			if record.Timestamp.After(last) {
				last = record.Timestamp
			}
			if !record.Attrs.IsControl() {
				if _, err := list.check(record); err != nil {
					return 0, err
				}
			}
		}
		if end < 0 && list.arrived == events {
			stable, err := w.site.stableOffsets(ctx, w.topics)
			if err != nil {
				return 0, err
			}
			end = stable.sum()
		}
	}
	return max(last.Sub(first), time.Millisecond), nil
}

// checklist checks off a range of events.
type checklist struct {
	payloads       *payloads
	first, arrived int
	seen           []bool
}

func newChecklist(p *payloads, first, events int) *checklist {
	return &checklist{payloads: p, first: first, seen: make([]bool, events)}
}

// check returns the record's place in the range. No fault is injected, so a repeat is an error for every side.
func (c *checklist) check(record *kgo.Record) (int, error) {
	n, err := c.payloads.identify(record.Value)
	switch i := n - c.first; {
	case err != nil:
		return 0, err
	case i < 0 || i >= len(c.seen) || c.seen[i]:
		return 0, fmt.Errorf("event %d arrived twice, or was never written", n)
	case len(record.Key) == 0 || len(record.Headers) < 2:
		return 0, fmt.Errorf("event %d lacks its key or one of its two headers", n)
	default:
		c.seen[i] = true
		c.arrived++
		return i, nil
	}
}
