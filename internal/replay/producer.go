package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/endtxn"
	"github.com/outboxrelay/outbox-relay/internal/enlist"
	"github.com/outboxrelay/outbox-relay/internal/inspect"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

// Header marks each replayed record. Its value is the replay's id.
const Header = "outbox-replay"

const abortTimeout = 2 * time.Second

type producer struct {
	Config
	options     []kgo.Opt
	client      *kgo.Client
	ends        *endtxn.Watch
	roster      enlist.Roster
	closeClient func()
	admin       *kadm.Client
	source      uuid.UUID
	marker      kgo.RecordHeader

	partitions  map[string]int32
	batchLimits sync.Map // by topic; the client reads it
	open        bool     // a Kafka transaction
}

func newProducer(ctx context.Context, config Config, state admin.State, id string) (p *producer, err error) {
	if strings.HasPrefix(config.To, kafka.CheckpointTopic("")) || strings.HasPrefix(config.To, "__") {
		return nil, fmt.Errorf("the topic %s belongs to the relay or to Kafka", config.To)
	}
	p = &producer{Config: config, source: state.Source, marker: kgo.RecordHeader{Key: Header, Value: []byte(id)}, partitions: map[string]int32{}}
	p.options = append(kafka.ProducerOptions(), kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
		limit, _ := p.batchLimits.LoadOrStore(topic, int32(kafka.DefaultBatchLimit))
		return limit.(int32)
	}))
	p.options = append(p.options, p.roster.Options()...)
	if !config.AtLeastOnce {
		// One id for all replays, so that the next aborts what a killed one left open.
		p.options = append(p.options, kgo.TransactionalID(kafka.TransactionalID(state.RelayName(""), state.Identity)+".replay"),
			kgo.TransactionTimeout(config.TransactionTimeout))
	}
	if err = p.connect(); err != nil {
		return nil, err
	}
	if err = inspect.RequireCluster(ctx, p.admin, state.KafkaCluster); err == nil && config.To != "" {
		err = p.lookUp(ctx, config.To)
	}
	if err != nil {
		p.closeClient()
		return nil, err
	}
	return p, nil
}

// connect makes a new client, whose transactions have a new epoch.
func (p *producer) connect() error {
	ends := &endtxn.Watch{}
	client, err := inspect.NewClient(p.KafkaOptions, append(slices.Clip(p.options), kgo.WithHooks(ends))...)
	if err != nil {
		return err
	}
	p.client, p.ends, p.closeClient, p.admin = client, ends, sync.OnceFunc(client.Close), kadm.NewClient(client)
	return nil
}

// lookUp makes sure that a topic exists, and learns how large a batch it takes.
func (p *producer) lookUp(ctx context.Context, topic string) error {
	if p.partitions[topic] > 0 {
		return nil
	}
	details, err := p.admin.ListTopics(ctx, topic)
	if err = cmp.Or(err, details[topic].Err); err != nil {
		return fmt.Errorf("topic %s: %w", topic, err)
	}
	p.partitions[topic] = int32(len(details[topic].Partitions))
	described, _ := p.admin.DescribeTopicConfigs(ctx, topic) // without the ACL for it, the default limit holds
	for _, resource := range described {
		if limit, err := strconv.ParseInt(inspect.Settings(resource)["max.message.bytes"], 10, 32); err == nil {
			p.batchLimits.Store(topic, int32(min(max(limit, 512), kafka.HugeBatchLimit)))
		}
	}
	return nil
}

// within closes the client if requests outlast ctx or a timeout, since a batch that was sent ignores its context.
func (p *producer) within(ctx context.Context, timeout time.Duration, requests func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer from Kafka within %s", timeout))
	defer cancel()
	closeClient := p.closeClient
	defer context.AfterFunc(ctx, func() { time.AfterFunc(abortTimeout, closeClient) })()
	switch err := requests(ctx); {
	case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
		return fmt.Errorf("another replay of this database has started, or a transaction outlasted --transaction-timeout: %w", err)
	case err != nil:
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// send returns once Kafka has taken all of the events.
func (p *producer) send(ctx context.Context, retained []admin.Retained) error {
	if !p.open && p.ends.InDoubt() {
		p.closeClient()
		if err := p.connect(); err != nil {
			return err
		}
	}
	events := admin.Events(retained)
	for i := range events {
		e := &events[i]
		e.Topic = cmp.Or(p.To, e.Topic)
		if err := p.lookUp(ctx, e.Topic); err != nil {
			return err
		}
		if p.To != "" && e.Partition > 0 {
			e.Partition %= p.partitions[p.To]
		}
	}
	return p.within(ctx, p.TransactionTimeout, func(ctx context.Context) error {
		if !p.open && !p.AtLeastOnce {
			if err := p.client.BeginTransaction(); err != nil {
				return err
			}
			p.open = true
			p.roster.Reset()
		}
		return p.produce(ctx, kafka.Records(events, p.source))
	})
}

// produce waits for every answer, so that no record can follow an abort.
func (p *producer) produce(ctx context.Context, records []kgo.Record) (err error) {
	answers := make(chan kgo.ProduceResult, len(records))
	for i := range records {
		records[i].Headers = append(records[i].Headers, p.marker)
		p.client.Produce(ctx, &records[i], func(r *kgo.Record, err error) { answers <- kgo.ProduceResult{Record: r, Err: err} })
	}
	p.roster.Submit(ctx, p.client)
	// Once a flush ends, batches linger again, and ctx does not fail them there.
	_ = p.client.Flush(context.WithoutCancel(ctx)) // the answers tell
	for range records {
		if answer := <-answers; answer.Err != nil && err == nil {
			err = fmt.Errorf("topic %s: %w", answer.Record.Topic, answer.Err)
		}
	}
	return err
}

func (p *producer) commit(ctx context.Context) error {
	if !p.open {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx) // close aborts it
	}
	p.open = false
	return p.within(ctx, p.TransactionTimeout, func(ctx context.Context) error { return p.client.EndTransaction(ctx, kgo.TryCommit) })
}

// close aborts an open transaction, which would hold consumers back until its timeout.
func (p *producer) close(ctx context.Context) {
	if p.open {
		_ = p.within(context.WithoutCancel(ctx), abortTimeout, func(ctx context.Context) error { // Kafka aborts it otherwise
			return p.client.EndTransaction(ctx, kgo.TryAbort)
		})
	}
	p.closeClient()
}
