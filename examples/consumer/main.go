// Command consumer adds each payment on a topic to an account, exactly once.
//
//	go run ./examples/consumer
//	echo '{"account":"ada","cents":250}' | kcat -P -b "$RELAY_BROKERS" -t payments
//
// It needs RELAY_DATABASE_URL, RELAY_BROKERS and the topic, and runs until Ctrl-C.
// With -retry it runs the dead letters again, and ends.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/migrations"
)

var (
	topic = flag.String("topic", "payments", "the topic to read")
	group = flag.String("group", "accounts", "the consumer group")
	retry = flag.Bool("retry", false, "run the dead letters again, and end")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("RELAY_DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS accounts (name text PRIMARY KEY, cents bigint NOT NULL)`); err != nil {
		return err
	}
	if *retry {
		return retryDeadLetters(ctx, pool)
	}

	if err := migrations.Inbox.Up(ctx, pool); err != nil {
		return err
	}
	return dedupe.Consume(ctx, pool, dedupe.Config{
		Brokers: []string{os.Getenv("RELAY_BROKERS")},
		Group:   *group,
		Topics:  []string{*topic},
		Hooks:   dedupe.Hooks{OnCommit: func(c dedupe.Commit) { fmt.Printf("%+v\n", c) }},
	}, credit)
}

func credit(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	var payment struct {
		Account string
		Cents   int64
	}
	if err := json.Unmarshal(rec.Value, &payment); err != nil {
		return dedupe.Permanent(err) // No retry can cure this.
	}
	_, err := tx.Exec(ctx, `INSERT INTO accounts VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET cents = accounts.cents + $2`, payment.Account, payment.Cents)
	return err
}

func retryDeadLetters(ctx context.Context, pool *pgxpool.Pool) error {
	for letter, err := range dedupe.DeadLetters(ctx, pool, *group) {
		if err != nil {
			return err
		}
		if err := dedupe.RetryDeadLetter(ctx, pool, letter.ID, credit); err != nil {
			fmt.Println("still failing:", err)
		}
	}
	return nil
}
