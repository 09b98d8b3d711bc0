package checker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Consumer reads topics from their start, at read_committed, in the background.
type Consumer struct {
	client *kgo.Client
	topics []string
	done   chan struct{}

	mu       sync.Mutex
	next     map[partitionID]int64
	progress time.Time
}

// Consume passes each record to observe, control records included, one at a
// time. The opts say how to connect.
func Consume(topics []string, observe func(*kgo.Record), opts ...kgo.Opt) (*Consumer, error) {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(250 * time.Millisecond), kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(2 * time.Second),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	c := &Consumer{client: client, topics: topics, done: make(chan struct{}), next: map[partitionID]int64{}}
	go func() {
		defer close(c.done)
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			c.Inspect(func() {
				for record := range fetches.RecordsAll() {
					c.next[partitionID{record.Topic, record.Partition}] = record.Offset + 1
					c.progress = time.Now()
					observe(record)
				}
			})
		}
	}()
	return c, nil
}

// Inspect runs f while observe is not running.
func (c *Consumer) Inspect(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// CatchUp waits until the consumer has passed all that the partitions hold now,
// open transactions included.
func (c *Consumer) CatchUp(ctx context.Context) error {
	var ends kadm.ListedOffsets
	for {
		var err error
		if ends, err = kadm.NewClient(c.client).ListEndOffsets(ctx, c.topics...); err == nil {
			err = ends.Error()
		}
		if err == nil {
			break
		}
		if !pause(ctx) {
			return fmt.Errorf("list end offsets: %w", err)
		}
	}
	for {
		var behind error
		c.Inspect(func() {
			ends.Each(func(end kadm.ListedOffset) {
				if next := c.next[partitionID{end.Topic, end.Partition}]; next < end.Offset {
					behind = fmt.Errorf("%s/%d is readable up to offset %d of %d", end.Topic, end.Partition, next, end.Offset)
				}
			})
		})
		if behind == nil || !pause(ctx) {
			return behind
		}
	}
}

// Judge waits until checker, which this consumer feeds, has seen every event of
// the ledger and whatever else the topics hold, and returns its report. Events
// count as lost once no record has come for the length of patience.
func (c *Consumer) Judge(ctx context.Context, checker *Checker, ledger Ledger, patience time.Duration) (Report, error) {
	start := time.Now()
	var report Report
	for waiting := true; waiting && pause(ctx); {
		began := time.Now()
		c.Inspect(func() {
			waiting = checker.Report(ledger).Lost > 0 && min(time.Since(start), time.Since(c.progress)) < patience
		})
		time.Sleep(4 * time.Since(began)) // a large report must not starve the consumer
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := c.CatchUp(ctx)
	c.Inspect(func() { report = checker.Report(ledger) })
	return report, err
}

// Close stops the consumer.
func (c *Consumer) Close() {
	c.client.Close()
	<-c.done
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(20 * time.Millisecond):
		return true
	}
}
