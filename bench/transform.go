package main

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
)

var transformSizes = []int{40_000, 160_000}

func (l *lab) measureTransform(ctx context.Context) error {
	var errs []error
	for _, count := range transformSizes {
		errs = append(errs, l.transformAt(ctx, l.home, recordsName(count), count))
	}
	return errors.Join(errs...)
}

func (l *lab) transformAt(ctx context.Context, at *site, name string, count int) error {
	return l.eachSide([]*side{relay}, func(*side) error {
		return withFullTopic(ctx, at, l.scaled(count), func(input string) error {
			return repeat(l.runs, func() error {
				return at.withTopic(ctx, func(output string) error { return l.recordTransform(ctx, at, name, input, output, count) })
			})
		})
	})
}

func (l *lab) recordTransform(ctx context.Context, at *site, name, input, output string, count int) error {
	w, err := at.watch(ctx, output)
	if err != nil {
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	var member sync.WaitGroup
	defer member.Wait()
	defer stop(nil)
	member.Go(func() {
		stop(dedupe.Transform(running, groupConfig(at, input, stop), func(_ context.Context, in *kgo.Record) ([]*kgo.Record, error) {
			// Transform adds the other header, a derived idempotency key.
			return []*kgo.Record{{Topic: output, Key: in.Key, Value: in.Value, Headers: []kgo.RecordHeader{in.Headers[1]}}}, nil
		}))
	})
	if err := w.settle(ctx, l.scaled(count), func(context.Context) error { return context.Cause(running) }); err != nil {
		return err
	}
	took, err := w.verify(ctx, smallEvents.size, l.scaled(count))
	if err == nil {
		l.record(name, eventsPerSecond, relayName, float64(l.scaled(count))/took.Seconds())
	}
	return err
}
