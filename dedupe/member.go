package dedupe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// stopGrace is how long a transaction under way may go on after a stop.
	stopGrace = 3 * time.Second
	// requestTimeout bounds a request of our own to either server.
	requestTimeout = 10 * time.Second
	// logQuiet is how long the log stays silent about a failure that repeats.
	logQuiet = 30 * time.Second
)

type topicPartition struct {
	topic     string
	partition int32
}

func (tp topicPartition) String() string { return fmt.Sprintf("%s/%d", tp.topic, tp.partition) }

func (tp topicPartition) asSet() map[string][]int32 {
	return map[string][]int32{tp.topic: {tp.partition}}
}

// member is what Consume and Transform share: sessions, retries and reports.
type member struct {
	Config
	logged sync.Map // what failed -> when the log last said so
}

// serve runs one session after another, each with a new Kafka client, until
// ctx ends or a session fails for good.
func (m *member) serve(ctx context.Context, session func(context.Context) error) error {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		began := time.Now()
		err := session(ctx)
		if isA[fatalError](err) {
			return fmt.Errorf("dedupe: group %q: %w", m.Group, err)
		}
		if ctx.Err() != nil {
			break
		}
		if time.Since(began) > m.MaxBackoff {
			attempt = 1
		}
		m.fail("the session ended", Failure{Err: err, Attempt: attempt})
		sleep(ctx, backoff(attempt, m.MaxBackoff))
	}
	return nil //nolint:nilerr // A stop is not a failure, whatever it interrupted.
}

// retry calls try until it succeeds, fails for good, or ctx ends.
func (m *member) retry(ctx context.Context, what string, try func(context.Context) error) error {
	for attempt := 1; ; attempt++ {
		err := withTimeout(ctx, try)
		if err == nil || isA[fatalError](err) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		m.fail(what, Failure{Err: err, Attempt: attempt})
		sleep(ctx, backoff(attempt, m.MaxBackoff))
	}
}

// every calls try once a period until ctx ends or try fails for good.
func (m *member) every(ctx context.Context, period time.Duration, what string, try func(context.Context) error) error {
	for sleep(ctx, period) {
		if err := m.retry(ctx, what, try); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (m *member) fail(what string, f Failure) {
	if m.Hooks.OnFailure != nil {
		m.Hooks.OnFailure(f)
	}
	attrs := []any{"error", f.Err, "attempt", f.Attempt}
	subject := what
	if rec := f.Record; rec != nil {
		attrs = []any{"error", redact(f.Err), "attempt", f.Attempt, "topic", rec.Topic, "partition", rec.Partition, "offset", rec.Offset}
		subject += topicPartition{rec.Topic, rec.Partition}.String()
	}
	if last, ok := m.logged.Load(subject); !ok || time.Since(last.(time.Time)) > logQuiet {
		m.logged.Store(subject, time.Now())
		m.Logger.Warn("dedupe: "+what, attrs...)
	}
}

func (m *member) committed(c Commit) {
	if m.Hooks.OnCommit != nil {
		m.Hooks.OnCommit(c)
	}
}

// clientOptions puts the user's options after our defaults, and before those
// that keep the guarantee. Ending alive makes the client give up at once.
func (m *member) clientOptions(alive context.Context, own ...kgo.Opt) []kgo.Opt {
	if m.InstanceID != "" {
		own = append(own, kgo.InstanceID(m.InstanceID))
	}
	return slices.Concat([]kgo.Opt{
		kgo.SessionTimeout(10 * time.Second),
		kgo.HeartbeatInterval(time.Second),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.MetadataMaxAge(10 * time.Second),
		// A partition that resumes waits for the fetch in flight.
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.FetchMaxBytes(16 << 20),
	}, m.KafkaOptions, []kgo.Opt{
		kgo.WithContext(alive),
		kgo.SeedBrokers(m.Brokers...),
		kgo.ConsumerGroup(m.Group),
		kgo.ConsumeTopics(m.Topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NoResetOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.DisableAutoCommit(),
		// Markers take offsets. Stepping over them lets lag reach zero, and keeps
		// the offset in range when retention deletes a partition's last marker.
		kgo.KeepControlRecords(),
		// No record polled under one assignment is seen under the next.
		kgo.BlockRebalanceOnPoll(),
	}, own)
}

// leave closes a client, and does not wait long for a silent broker.
func leave(client *kgo.Client, abandon context.CancelFunc) {
	timer := time.AfterFunc(stopGrace, abandon)
	defer timer.Stop()
	client.CloseAllowingRebalance()
}

// checkFetches returns the error that must stop the member, if there is one.
// The client recovers from the others by itself.
func (m *member) checkFetches(fetches kgo.Fetches, remedy string) error {
	for _, f := range fetches.Errors() {
		switch {
		case errors.Is(f.Err, context.Canceled), errors.Is(f.Err, context.DeadlineExceeded):
		case errors.Is(f.Err, kerr.OffsetOutOfRange), isA[*kgo.ErrDataLoss](f.Err):
			return fatalError{fmt.Errorf("%v: %w (%w); %s", topicPartition{f.Topic, f.Partition}, ErrOffsetOutOfRange, f.Err, remedy)}
		case errors.Is(f.Err, kerr.FencedInstanceID):
			return fatalError{fmt.Errorf("another member runs with Config.InstanceID %q: %w", m.InstanceID, f.Err)}
		case f.Topic == "":
			m.fail("cannot stay in the group", Failure{Err: f.Err, Attempt: 1})
		default:
			m.fail("cannot fetch", Failure{Err: fmt.Errorf("%v: %w", topicPartition{f.Topic, f.Partition}, f.Err), Attempt: 1})
		}
	}
	return nil
}

func withTimeout(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return do(ctx)
}

// outlive returns a context that ends stopGrace after stop does.
func outlive(stop context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	unhook := context.AfterFunc(stop, func() {
		sleep(ctx, stopGrace)
		cancel()
	})
	return ctx, func() {
		unhook()
		cancel()
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
