package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const writers = 32

// flow is writers, a running side and a read_committed consumer.
type flow struct {
	// write commits some events, numbered from first, in one transaction.
	write     func(ctx context.Context, first, events int) error
	publisher *publisher // nil for the bare transaction
	failure   func(context.Context) error
	consumer  *kgo.Client
	next      int // the number of the next event
}

// withFlow lends use a flow through the side, on a new database and topic.
func (l *lab) withFlow(ctx context.Context, at *site, s *side, t tuning, use func(*flow) error) error {
	if err := l.warm(ctx, s, nil); err != nil {
		return err
	}
	return at.withTopic(ctx, func(topic string) error {
		w, err := at.watch(ctx, topic)
		if err != nil {
			return err
		}
		f := &flow{}
		if f.consumer, err = w.consumer(); err != nil {
			return err
		}
		defer f.consumer.Close()
		if s.name == bareName {
			return f.throughBareTransactions(ctx, job{l, at, nil, t}, topic, use)
		}
		return l.withDatabase(ctx, s.store.install, func(db *database) error {
			l.flushDisks()
			return f.throughDatabase(ctx, s, job{l, at, db, t}, topic, use)
		})
	})
}

func (f *flow) throughDatabase(ctx context.Context, s *side, j job, topic string, use func(*flow) error) (err error) {
	if f.publisher, err = s.start(ctx, j); err != nil {
		return err
	}
	defer f.publisher.stop()
	pool, err := connect(ctx, f.publisher.db.url.String(), writers)
	if err != nil {
		return err
	}
	defer pool.Close()
	p, one, many := payloadsOf(smallEvents.size), s.store.insertOne(), s.store.insertMany()
	f.failure = f.publisher.failure
	f.write = func(ctx context.Context, first, events int) (err error) {
		keys, values := make([]string, events), make([][]byte, events)
		for i := range events {
			keys[i], values[i] = p.event(first + i)
		}
		if events == 1 {
			_, err = pool.Exec(ctx, one, topic, keys[0], values[0])
		} else {
			_, err = pool.Exec(ctx, many, topic, keys, values)
		}
		return err
	}
	return f.afterFirstEvent(ctx, use)
}

func (f *flow) throughBareTransactions(ctx context.Context, j job, topic string, use func(*flow) error) error {
	waiting := make(chan int, 1<<20)
	f.write = func(_ context.Context, first, events int) error {
		for i := range events {
			waiting <- first + i
		}
		return nil
	}
	producing, stop := context.WithCancelCause(ctx)
	f.failure = func(context.Context) error { return context.Cause(producing) }
	var producer sync.WaitGroup
	producer.Go(func() { stop(runBareTransactions(producing, j, topic, waiting)) })
	defer producer.Wait()
	defer stop(nil)
	return f.afterFirstEvent(ctx, use)
}

// afterFirstEvent keeps the opening of connections out of every measurement.
func (f *flow) afterFirstEvent(ctx context.Context, use func(*flow) error) error {
	if _, err := f.loneEvent(ctx); err != nil {
		return err
	}
	return use(f)
}

// loneEvent returns the latency of one event.
func (f *flow) loneEvent(ctx context.Context) (time.Duration, error) {
	o, err := f.offer(ctx, 1, 1, time.Second)
	return o.p50, err
}

// outcome describes one period of load.
type outcome struct {
	p50, p99 time.Duration // from a writer's commit to the consumer
	events   int
	keptUp   bool // whether the writers committed at the rate asked of them
}

// offer commits events on a fixed schedule, whatever becomes of earlier ones, and
// waits for all to arrive. Writers that fall a twentieth behind it give up the rest.
func (f *flow) offer(ctx context.Context, rate float64, together int, period time.Duration) (outcome, error) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the benchmark's own pauses would be in every side's tail
	transactions := max(1, int(rate*period.Seconds())/together)
	committed := make([]time.Time, transactions)
	list := newChecklist(payloadsOf(smallEvents.size), f.next, transactions*together)
	received := make([]time.Time, len(list.seen))
	group, groupCtx := errgroup.WithContext(ctx)
	due := make(chan int)
	for range writers {
		group.Go(func() error {
			for i := range due {
				if err := f.write(groupCtx, list.first+i*together, together); err != nil {
					return err
				}
				committed[i] = time.Now()
			}
			return nil
		})
	}
	scheduling, scheduled := context.WithCancel(groupCtx)
	defer scheduled()
	total := make(chan int, 1)
	group.Go(func() error {
		total <- together * schedule(groupCtx, due, transactions, period)
		scheduled()
		return nil
	})
	group.Go(func() error {
		receive := func(ctx context.Context) error { return f.receive(ctx, list, received) }
		for scheduling.Err() == nil {
			if err := receive(scheduling); err != nil {
				return err
			}
		}
		for events := <-total; list.arrived < events; {
			if err := f.patiently(groupCtx, list, receive); err != nil {
				return fmt.Errorf("%d of %d events arrived: %w", list.arrived, events, err)
			}
		}
		return nil
	})
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil {
		return outcome{}, err
	}
	f.next += list.arrived
	latencies := make([]time.Duration, list.arrived)
	for i := range latencies {
		// A reader of the WAL can be quicker than the commit's reply.
		latencies[i] = max(0, received[i].Sub(committed[i/together]))
	}
	slices.Sort(latencies)
	return outcome{latencies[len(latencies)/2], latencies[len(latencies)*99/100], list.arrived, list.arrived == len(list.seen)}, nil
}

// schedule hands out the transactions evenly over the period, and returns how many were taken.
func schedule(ctx context.Context, due chan<- int, transactions int, period time.Duration) int {
	defer close(due)
	began := time.Now()
	for i := range transactions {
		time.Sleep(time.Until(began.Add(period * time.Duration(i) / time.Duration(transactions))))
		if time.Since(began) > period+period/20 {
			return i
		}
		select {
		case due <- i:
		case <-ctx.Done():
			return i
		}
	}
	return transactions
}

// receive takes one fetch, or nothing if ctx ends first.
func (f *flow) receive(ctx context.Context, list *checklist, received []time.Time) error {
	fetches := f.consumer.PollFetches(ctx)
	now := time.Now()
	if err := fetches.Err(); err != nil && ctx.Err() == nil {
		return err
	}
	for record := range fetches.RecordsAll() {
		i, err := list.check(record)
		if err != nil {
			return err
		}
		received[i] = now
	}
	return nil
}

// patiently receives until something arrives, the side fails or patience runs out.
func (f *flow) patiently(ctx context.Context, list *checklist, receive func(context.Context) error) error {
	before := list.arrived
	for range patience / time.Second {
		second, cancel := context.WithTimeout(ctx, time.Second)
		err := receive(second)
		cancel()
		if err != nil || list.arrived > before {
			return err
		}
		if err := errors.Join(ctx.Err(), f.failure(ctx)); err != nil {
			return err
		}
	}
	return errors.New("nothing came for " + patience.String())
}
