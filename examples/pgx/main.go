// Command pgx pays an order and enqueues its event, with pgx.
// DATABASE_URL names a migrated database that has ../schema.sql.
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/outbox"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close(ctx)

	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET status = $1 WHERE id = $2", "paid", 42); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx,
			outbox.Message{Topic: "orders", Key: []byte("42"), Value: []byte(`{"id":42,"status":"paid"}`)})
		return err
	})
}
