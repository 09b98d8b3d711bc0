// Command embedded runs the relay inside an application, which turns each line
// of its input into a row and an event.
//
//	go run ./examples/embedded
//	kcat -C -b "$RELAY_BROKERS" -t notes
//
// It needs RELAY_DATABASE_URL, RELAY_BROKERS and the topic, and runs until Ctrl-C.
package main

import (
	"bufio"
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/migrations"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/relay"
)

var topic = flag.String("topic", "notes", "the topic to write")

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
	if err := migrations.Outbox.Up(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS notes (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text NOT NULL)`); err != nil {
		return err
	}

	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if err := saveNote(ctx, pool, lines.Text()); err != nil {
				log.Print(err)
			}
		}
	}()

	// Every copy of the application can do this: one relays, and the others stand by.
	r, err := relay.New(pool, relay.Config{Brokers: []string{os.Getenv("RELAY_BROKERS")}})
	if err != nil {
		return err
	}
	return r.Run(ctx)
}

func saveNote(ctx context.Context, pool *pgxpool.Pool, body string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		var id string
		if err := tx.QueryRow(ctx, `INSERT INTO notes (body) VALUES ($1) RETURNING id::text`, body).Scan(&id); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: *topic, Key: []byte(id), Value: []byte(body)})
		return err
	})
}
