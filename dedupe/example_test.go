package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
)

func ExampleConsume() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	cfg := dedupe.Config{Brokers: []string{"localhost:9092"}, Group: "inventory", Topics: []string{"sales"}}
	err = dedupe.Consume(ctx, pool, cfg, func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		_, err := tx.Exec(ctx, `UPDATE stock SET quantity = quantity - 1 WHERE sku = $1`, string(rec.Key))
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

func ExamplePermanent() {
	var deduct dedupe.Handler = func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		quantity, err := strconv.Atoi(string(rec.Value))
		if err != nil {
			return dedupe.Permanent(err) // Becomes a dead letter; the error below is retried.
		}
		_, err = tx.Exec(ctx, `UPDATE stock SET quantity = quantity - $2 WHERE sku = $1`, string(rec.Key), quantity)
		return err
	}

	err := deduct(context.Background(), nil, kgo.StringRecord("three"))
	fmt.Println(err)
	fmt.Println(errors.Is(err, strconv.ErrSyntax))
	// Output:
	// strconv.Atoi: parsing "three": invalid syntax
	// true
}
