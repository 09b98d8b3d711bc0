package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/outbox"
)

const writersName = "32 clients, one 256 B event to a commit"

var plain = &side{name: plainName, store: &store{
	install: script("CREATE TABLE events (id bigserial PRIMARY KEY, topic text, key text, payload bytea)"),
	insert:  "INSERT INTO events (topic, key, payload) SELECT {topic}, {key}, {payload}",
	binary:  true,
}}

// unchecked shows what no outbox.enqueue could beat: a function with the same rights that only inserts the row.
var unchecked = &side{name: uncheckedName, store: &store{
	install: func(ctx context.Context, db *database) error {
		return errors.Join(migrateOutbox(ctx, db), db.exec(ctx, `
			CREATE FUNCTION unchecked(topic text, key text, payload bytea) RETURNS void
			LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ BEGIN
				INSERT INTO outbox.events VALUES (nextval('outbox.event_id'), pg_current_xact_id(), now(), gen_random_uuid(),
					0, NULL, 0, topic, convert_to(key, 'UTF8'), payload);
			END $$`))
	},
	insert: "SELECT unchecked({topic}, {key}, {payload})",
	binary: true,
}}

func (l *lab) measureWriters(ctx context.Context) error {
	return l.takeTurns([]*side{relay, debeziumAtLeastOnce, unchecked, plain}, func(s *side) error {
		return l.withPool(ctx, s.store.install, writers, func(pool *pgxpool.Pool) error {
			l.flushDisks()
			if _, err := commitFlatOut(ctx, pool, s.store, l.scaledTime(500*time.Millisecond)); err != nil {
				return err
			}
			rate, err := commitFlatOut(ctx, pool, s.store, l.scaledTime(2500*time.Millisecond))
			if err == nil {
				l.record(writersName, commitsPerSecond, s.name, rate)
			}
			return err
		})
	})
}

// commitFlatOut returns the commits per second of clients that each send one prepared statement after another.
func commitFlatOut(ctx context.Context, pool *pgxpool.Pool, s *store, period time.Duration) (float64, error) {
	p, statement, topic := payloadsOf(smallEvents.size), s.insertOne(), []byte("orders")
	var commits atomic.Int64
	var clients errgroup.Group
	began := time.Now()
	for range writers {
		clients.Go(func() error {
			return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
				if _, err := conn.Conn().Prepare(ctx, "write", statement); err != nil {
					return err
				}
				// The client's own cost would hide the differences, so it is kept low.
				for binary := []int16{1}; time.Since(began) < period; {
					key, payload := p.event(int(commits.Add(1)))
					result := conn.Conn().PgConn().ExecPrepared(context.Background(), "write", [][]byte{topic, []byte(key), payload}, binary, nil)
					if _, err := result.Close(); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	err := clients.Wait()
	return float64(commits.Load()) / time.Since(began).Seconds(), err
}

func (l *lab) measureEnqueue(ctx context.Context) error {
	return l.eachSide([]*side{relay}, func(s *side) error {
		return l.withPool(ctx, s.store.install, 1, func(pool *pgxpool.Pool) error {
			var errs []error
			for _, size := range []int{700, 9000} {
				for _, events := range []int{1, 1000} {
					errs = append(errs, l.recordEnqueue(ctx, pool, size, events, false), l.recordEnqueue(ctx, pool, size, events, true))
				}
			}
			return errors.Join(errs...)
		})
	})
}

// recordEnqueue takes the median time of the call alone, without the caller's BEGIN and COMMIT.
func (l *lab) recordEnqueue(ctx context.Context, pool *pgxpool.Pool, size, events int, keyed bool) error {
	name := fmt.Sprintf("%s of %s B to a call", number(float64(events)), number(float64(size)))
	if keyed {
		name += ", with idempotency keys"
	}
	p, messages := payloadsOf(size), make([]outbox.Message, events)
	return repeat(l.runs, func() error {
		var calls []time.Duration
		for began := time.Now(); len(calls) < 3 || time.Since(began) < 200*time.Millisecond; {
			for i := range messages {
				key, payload := p.event(len(calls)*events + i)
				messages[i] = outbox.Message{Topic: "orders", Key: []byte(key), Value: payload}
				if keyed {
					messages[i].IdempotencyKey = uniqueName()
				}
			}
			if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				called := time.Now()
				enqueued, err := outbox.Enqueue(ctx, tx, messages...)
				calls = append(calls, time.Since(called))
				if err == nil && enqueued != events {
					return fmt.Errorf("enqueued %d of %d events", enqueued, events)
				}
				return err
			}); err != nil {
				return err
			}
		}
		slices.Sort(calls)
		l.record(name, timePerEvent, relayName, microsecondsEach(calls[len(calls)/2], events))
		return nil
	})
}
