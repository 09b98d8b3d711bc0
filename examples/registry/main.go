// Command registry enqueues a payload in the wire format of a schema registry,
// which is at SCHEMA_REGISTRY_URL.
// DATABASE_URL names a migrated database that has ../schema.sql.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/outboxrelay/outbox-relay/outbox"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

type order struct {
	ID     int64  `json:"id"`
	Status string `json:"status"`
}

const orderSchema = `{"type": "object", "properties": {"id": {"type": "integer"}, "status": {"type": "string"}}}`

func run(ctx context.Context) error {
	registry, err := sr.NewClient(sr.URLs(os.Getenv("SCHEMA_REGISTRY_URL")))
	if err != nil {
		return err
	}
	// Register once, at start: no transaction should wait for the registry.
	schema, err := registry.CreateSchema(ctx, "orders-value", sr.Schema{Schema: orderSchema, Type: sr.TypeJSON})
	if err != nil {
		return err
	}
	var serde sr.Serde
	serde.Register(schema.ID, order{}, sr.EncodeFn(json.Marshal))

	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close(ctx)

	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET status = $1 WHERE id = $2", "paid", 42); err != nil {
			return err
		}
		value, err := serde.Encode(order{ID: 42, Status: "paid"})
		if err != nil {
			return err
		}
		_, err = outbox.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Key: []byte("42"), Value: value})
		return err
	})
}
