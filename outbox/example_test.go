package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/outbox"
)

func ExampleEnqueue() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET status = 'paid' WHERE id = 42"); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx,
			outbox.Message{Topic: "orders", Key: []byte("42"), Value: []byte(`{"status":"paid"}`)},
			outbox.Message{Topic: "inventory", Key: []byte("sku-7"), Value: []byte(`{"reserve":1}`)},
		)
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

// A message is refused before the transaction is touched.
func ExampleEnqueue_refusal() {
	var tx pgx.Tx
	_, err := outbox.Enqueue(context.Background(), tx, outbox.Message{Topic: "orders", Key: []byte("42")})
	fmt.Println(errors.Is(err, outbox.ErrInvalid), err)
	// Output: true outbox: message 0: invalid message: Value is nil; to delete a key downstream, set Tombstone
}

func ExampleCloudEvent_Message() {
	event := outbox.CloudEvent{ID: "pay-42", Source: "/shop", Type: "order.paid", Data: []byte(`{"order":42}`)}
	msg, err := event.Message("orders", []byte("42"))
	if err != nil {
		log.Fatal(err)
	}
	for _, header := range msg.Headers {
		fmt.Printf("%s: %s\n", header.Key, header.Value)
	}
	// Output:
	// ce_specversion: 1.0
	// ce_id: pay-42
	// ce_source: /shop
	// ce_type: order.paid
	// content-type: application/json
}
