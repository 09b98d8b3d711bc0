package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/migrations"
)

var consumeSizes = []int{20_000, 80_000}

func recordsName(count int) string { return number(float64(count)) + " records" }

// withFullTopic lends use a topic that holds records as the relay would have published them.
func withFullTopic(ctx context.Context, at *site, records int, use func(topic string) error) error {
	return at.withTopic(ctx, func(topic string) error {
		client, err := newProducer(ctx, at.seeds)
		if err != nil {
			return err
		}
		defer client.Close()
		b, p := newBatch(), payloadsOf(smallEvents.size)
		for n := range records {
			if b.addEvent(topic, p, n); b.full() || n == records-1 {
				if err := b.commit(ctx, client); err != nil {
					return err
				}
			}
		}
		return use(topic)
	})
}

// groupConfig is the default configuration, but for a failure, which ends the run.
func groupConfig(at *site, topic string, stop context.CancelCauseFunc) dedupe.Config {
	return dedupe.Config{
		Brokers: at.seeds, Group: uniqueName(), Topics: []string{topic}, Logger: slog.New(slog.DiscardHandler),
		Hooks: dedupe.Hooks{OnFailure: func(f dedupe.Failure) {
			if f.Record != nil || f.Attempt > 3 {
				stop(f.Err)
			}
		}},
	}
}

const consumerTables = `CREATE TABLE effects (key text PRIMARY KEY, bytes integer NOT NULL);
	CREATE TABLE seen (key text PRIMARY KEY)`

// applyEffect is the one-statement handler of every side.
func applyEffect(ctx context.Context, tx pgx.Tx, record *kgo.Record) error {
	_, err := tx.Exec(ctx, "INSERT INTO effects VALUES ($1, $2)", string(record.Key), len(record.Value))
	return err
}

// consumer applies the effects of some records, and returns the time from its first record to its last commit.
type consumer func(ctx context.Context, pool *pgxpool.Pool, topic string, records int) (time.Duration, error)

func (l *lab) measureConsume(ctx context.Context) error {
	var errs []error
	for _, count := range consumeSizes {
		errs = append(errs, withFullTopic(ctx, l.home, l.scaled(count), func(topic string) error {
			record := func(side string, records int, consume consumer) error {
				if !l.wants(side) {
					return nil
				}
				return repeat(l.runs, func() error {
					rate, err := l.timeConsumer(ctx, consume, topic, l.scaled(records))
					if err != nil {
						return fmt.Errorf("%s: %w", side, err)
					}
					l.record(recordsName(count), eventsPerSecond, side, rate)
					return nil
				})
			}
			// The loops are slow, so they take only the start of the topic.
			return errors.Join(record(relayName, count, l.consume),
				record(loopName, count/16, l.loop(1)), record(parallelLoopName, count/8, l.loop(partitions)))
		}))
	}
	return errors.Join(errs...)
}

func (l *lab) timeConsumer(ctx context.Context, consume consumer, topic string, records int) (rate float64, err error) {
	err = l.withPool(ctx, script(consumerTables), 2*partitions, func(pool *pgxpool.Pool) error {
		if err := migrations.Inbox.Up(ctx, pool); err != nil {
			return err
		}
		l.flushDisks()
		took, err := consume(ctx, pool, topic, records)
		if err != nil {
			return err
		}
		var effects int
		if err := pool.QueryRow(ctx, "SELECT count(*) FROM effects").Scan(&effects); err != nil {
			return err
		}
		if effects != records {
			return fmt.Errorf("%d records had %d effects", records, effects)
		}
		rate = float64(records) / took.Seconds()
		return nil
	})
	return rate, err
}

var errFinished = errors.New("finished")

func (l *lab) consume(ctx context.Context, pool *pgxpool.Pool, topic string, records int) (time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	began, ended := sync.OnceValue(time.Now), sync.OnceValue(time.Now)
	var handled atomic.Int64
	config := groupConfig(l.home, topic, stop)
	config.Hooks.OnCommit = func(c dedupe.Commit) {
		if handled.Add(int64(c.Handled)) >= int64(records) {
			ended()
			stop(errFinished)
		}
	}
	err := dedupe.Consume(ctx, pool, config, func(ctx context.Context, tx pgx.Tx, record *kgo.Record) error {
		began()
		return applyEffect(ctx, tx, record)
	})
	if cause := context.Cause(ctx); err != nil || !errors.Is(cause, errFinished) {
		return 0, errors.Join(err, cause)
	}
	return ended().Sub(began()), nil
}

// loop is the usual idempotent consumer: for each record one transaction, which notes its key and applies its effect.
func (l *lab) loop(lanes int) consumer {
	return func(ctx context.Context, pool *pgxpool.Pool, topic string, records int) (time.Duration, error) {
		client, err := kgo.NewClient(kgo.SeedBrokers(l.home.seeds...), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		if err != nil {
			return 0, err
		}
		defer client.Close()
		// The records are fetched before the clock starts, which can only help the loop.
		queues := make([][]*kgo.Record, lanes)
		for queued := 0; queued < records; {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return 0, err
			}
			for record := range fetches.RecordsAll() {
				if lane := int(record.Partition) % lanes; queued < records && len(queues[lane])*lanes < records {
					queues[lane], queued = append(queues[lane], record), queued+1
				}
			}
		}
		client.Close()
		var group errgroup.Group
		began := time.Now()
		for _, queue := range queues {
			group.Go(func() error { return applyEach(ctx, pool, queue) })
		}
		err = group.Wait()
		return time.Since(began), err
	}
}

func applyEach(ctx context.Context, pool *pgxpool.Pool, records []*kgo.Record) error {
	for _, record := range records {
		if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			noted, err := tx.Exec(ctx, "INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING", string(record.Headers[0].Value))
			if err != nil || noted.RowsAffected() == 0 {
				return err
			}
			return applyEffect(ctx, tx, record)
		}); err != nil {
			return err
		}
	}
	return nil
}
