// Writes, relays and consumes one event. Its arguments are a Postgres URL, a broker and a topic.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/migrations"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/relay"
)

func main() {
	brokers, topic := os.Args[2:3], os.Args[3]
	ctx, stop := context.WithTimeout(context.Background(), 90*time.Second)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Args[1])
	check(err)
	check(migrations.Outbox.Up(ctx, pool))
	check(migrations.Inbox.Up(ctx, pool))
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: topic, Value: []byte("hello")})
		return err
	}))

	r, err := relay.New(pool, relay.Config{Brokers: brokers})
	check(err)
	go func() { check(r.Run(ctx)) }()

	config := dedupe.Config{Brokers: brokers, Group: topic, Topics: []string{topic}}
	check(dedupe.Consume(ctx, pool, config, func(_ context.Context, _ pgx.Tx, record *kgo.Record) error {
		fmt.Printf("consumed %s\n", record.Value)
		stop()
		return nil
	}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
