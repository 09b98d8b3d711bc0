// Package kafka is the relay's Kafka side: sessions that fence their
// predecessors, commit events with a checkpoint, and find out which events
// Kafka refuses.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const (
	// requestTimeout bounds a request, with its retries, outside a transaction.
	requestTimeout = 10 * time.Second
	// abortTimeout is how long a session that is told to end may spend on aborting.
	abortTimeout = time.Second
)

// Broker implements [engine.Broker]. It keeps what its sessions learn about refusals.
type Broker struct {
	options  []kgo.Opt
	refusals *refusals
}

// New returns a broker whose clients start from the user's options, which must name the seeds.
func New(options []kgo.Opt) (*Broker, error) {
	b := &Broker{refusals: newRefusals(), options: slices.Concat([]kgo.Opt{
		kgo.ClientID("outbox-relay"),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(10*time.Millisecond<<min(tries, 10), time.Second) }),
	}, options, ProducerOptions())}
	cl, err := kgo.NewClient(b.options...)
	if err != nil {
		return nil, err
	}
	defer cl.Close()
	// No later option undoes these.
	for name, set := range map[string]bool{
		"DisableIdempotentWrite":    cl.OptValue(kgo.DisableIdempotentWrite) == true,
		"DefaultProduceTopicAlways": cl.OptValue(kgo.DefaultProduceTopicAlways) == true,
		"TransactionalID":           cl.OptValue(kgo.TransactionalID) != "",
		"ConsumerGroup":             cl.OptValue(kgo.ConsumerGroup) != "",
	} {
		if set {
			return nil, fmt.Errorf("the option kgo.%s would break the relay's guarantees", name)
		}
	}
	return b, nil
}

// client is a Kafka client that can be closed from any goroutine. Closing it is
// the only way to end a request that was sent and is not answered.
type client struct {
	*kgo.Client
	close func()
}

// newClient returns a client that outlives ctx only for as long as an abort may take.
func (b *Broker) newClient(ctx context.Context, options ...kgo.Opt) (*client, error) {
	cl, err := kgo.NewClient(slices.Concat(b.options, options)...)
	if err != nil {
		return nil, err
	}
	closeOnce := sync.OnceFunc(cl.Close)
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(abortTimeout, closeOnce) })
	return &client{cl, func() { forget(); closeOnce() }}, nil
}

// within runs requests, and closes the client if they take too long.
func (c *client) within(ctx context.Context, timeout time.Duration, requests func(context.Context) error) error {
	timer := time.AfterFunc(timeout, c.close)
	err := requests(ctx)
	if !timer.Stop() {
		return errSilent
	}
	return err
}

// Ping implements [engine.Broker].
func (b *Broker) Ping(ctx context.Context) error {
	cl, err := b.newClient(ctx)
	if err != nil {
		return err
	}
	defer cl.close()
	return cl.within(ctx, time.Second, cl.Ping)
}

// Open implements [engine.Broker].
func (b *Broker) Open(ctx context.Context, producer engine.Producer) (engine.Session, error) {
	s := b.newSession(ctx, producer)
	err := s.open(ctx, producer.Identity.Cluster)
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		if s.timeout, err = s.LongestTimeout(ctx); err == nil {
			s.client.close()
			err = s.open(ctx, producer.Identity.Cluster)
		}
	}
	if err != nil {
		s.Close()
		return nil, s.explain(err)
	}
	return s, nil
}

func (s *session) open(ctx context.Context, cluster string) (err error) {
	s.client, err = s.broker.newClient(s.ctx, slices.Concat(s.transactional(""), s.roster.Options(), []kgo.Opt{
		kgo.ProducerBatchMaxBytesFn(s.batchLimit),
		// The engine dispatches each batch, which bounds both memory and delay.
		kgo.MaxBufferedRecords(1 << 20), kgo.MaxBufferedBytes(0),
		kgo.WithHooks(&s.watch),
	})...)
	if err != nil {
		return err
	}
	return s.client.within(ctx, requestTimeout, func(ctx context.Context) error {
		// Ping does not retry, so it brings the real cause of a failure to connect, and soon.
		if err := s.client.Ping(ctx); err != nil {
			return err
		}
		if s.id != "" {
			if err := s.findCheckpointTopic(ctx, cluster); err != nil {
				return err
			}
		}
		producerID, _, err := s.client.ProducerID(ctx)
		if s.id != "" && (err == nil && producerID < 0 || errors.Is(err, kerr.UnsupportedVersion)) {
			return &engine.Fault{Err: errors.New("these brokers do not support transactions"),
				Remedy: "use brokers that do, or accept repeats with RELAY_AT_LEAST_ONCE=true"}
		}
		return err
	})
}

// transactional returns the options for the session's transactional id with a suffix, if it has one.
func (s *session) transactional(suffix string) []kgo.Opt {
	if s.id == "" {
		return nil
	}
	return []kgo.Opt{kgo.TransactionalID(s.id + suffix), kgo.TransactionTimeout(s.timeout)}
}

// LongestTimeout implements [engine.Session]. It bisects, since reading the broker's settings needs a further ACL.
func (s *session) LongestTimeout(ctx context.Context) (time.Duration, error) {
	if s.id == "" {
		return s.timeout, nil
	}
	accepted, refused := int32(0), int32(1<<30)
	err := s.client.within(ctx, 3*requestTimeout, func(ctx context.Context) error {
		for refused-accepted > 1 {
			request := kmsg.NewPtrInitProducerIDRequest()
			request.TransactionalID = new(s.id + ".timeout")
			request.TransactionTimeoutMillis = accepted + (refused-accepted)/2
			response, err := request.RequestWith(ctx, s.client)
			if err == nil {
				err = kerr.ErrorForCode(response.ErrorCode)
			}
			switch {
			case err == nil:
				accepted = request.TransactionTimeoutMillis
			case errors.Is(err, kerr.InvalidTransactionTimeout):
				refused = request.TransactionTimeoutMillis
			default:
				return fmt.Errorf("find the longest transaction timeout: %w", err)
			}
		}
		return nil
	})
	return time.Duration(accepted) * time.Millisecond, s.explain(err)
}
