// Command sqlx pays an order and enqueues its event, with sqlx.
// DATABASE_URL names a migrated database that has ../schema.sql.
package main

import (
	"context"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"

	"github.com/outboxrelay/outbox-relay/outbox"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	db, err := sqlx.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()

	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // fails only after Commit

	if _, err := tx.ExecContext(ctx, "UPDATE orders SET status = $1 WHERE id = $2", "paid", 42); err != nil {
		return err
	}
	_, err = outbox.EnqueueSQL(ctx, tx,
		outbox.Message{Topic: "orders", Key: []byte("42"), Value: []byte(`{"id":42,"status":"paid"}`)})
	if err != nil {
		return err
	}
	return tx.Commit()
}
