package relay_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/relay"
)

func Example() {
	// An application's context ends at shutdown. This one ends at once, before any server is needed.
	ctx, shutDown := context.WithCancel(context.Background())
	shutDown()

	pool, err := pgxpool.New(ctx, "postgres://relay@127.0.0.1/orders")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	r, err := relay.New(pool, relay.Config{Brokers: []string{"127.0.0.1:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Run(ctx), r.Stats().Activity)
	// Output: <nil> stopped
}
