package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	startName = "100,000 newer checkpoints of a neighbour"
	// neighbourCheckpoints lie between the relay's last checkpoint and the end of the topic.
	neighbourCheckpoints = 100_000
)

// measureStart times a restart, from the start of the process to a waiting event's receipt.
func (l *lab) measureStart(ctx context.Context) error {
	return l.eachSide([]*side{relay}, func(s *side) error {
		return l.home.withTopic(ctx, func(topic string) error {
			return l.withDatabase(ctx, s.store.install, func(db *database) error {
				defer l.home.deleteTopics(ctx, checkpointTopic(db))
				if _, err := l.timeStart(ctx, db, topic); err != nil {
					return err
				}
				return repeat(l.runs, func() error {
					if err := l.crowdCheckpoints(ctx, db); err != nil {
						return err
					}
					took, err := l.timeStart(ctx, db, topic)
					if err == nil {
						l.record(startName, elapsed, s.name, milliseconds(took))
					}
					return err
				})
			})
		})
	})
}

func (l *lab) timeStart(ctx context.Context, db *database, topic string) (time.Duration, error) {
	w, err := l.home.watch(ctx, topic)
	if err != nil {
		return 0, err
	}
	consumer, err := w.consumer()
	if err != nil {
		return 0, err
	}
	defer consumer.Close()
	key, payload := payloadsOf(smallEvents.size).event(0)
	if err := db.exec(ctx, relay.store.insertOne(), topic, key, payload); err != nil {
		return 0, err
	}
	began := time.Now()
	running, err := l.spawnRelay(db, l.home)
	if err != nil {
		return 0, err
	}
	defer running.stop()
	if err := running.awaitOutput(ctx, leadingMessage); err != nil {
		return 0, err
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := consumer.PollFetches(limited).Err(); err != nil {
		return 0, running.explain(err)
	}
	took := time.Since(began)
	_, err = w.verify(ctx, smallEvents.size, 1)
	return took, err
}

// crowdCheckpoints writes what a second outbox of the same name would: the
// relay's own first checkpoint, under another key, in many transactions.
func (l *lab) crowdCheckpoints(ctx context.Context, db *database) error {
	client, err := newProducer(ctx, l.home.seeds, kgo.ConsumeTopics(checkpointTopic(db)))
	if err != nil {
		return err
	}
	defer client.Close()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetches := client.PollRecords(limited, 1)
	if err := fetches.Err(); err != nil {
		return fmt.Errorf("read a checkpoint: %w", err)
	}
	model := fetches.Records()[0]
	client.PauseFetchTopics(model.Topic)
	const transactions = 50
	b := &batch{}
	return repeat(transactions, func() error {
		for range l.scaled(neighbourCheckpoints / transactions) {
			b.records = append(b.records, kgo.Record{Topic: model.Topic, Key: []byte(model.Topic + ".neighbour"), Value: model.Value})
		}
		return b.commit(ctx, client)
	})
}
