// Command gorm pays an order and enqueues its event, with GORM.
// DATABASE_URL names a migrated database that has ../schema.sql.
package main

import (
	"context"
	"log"
	"os"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outboxrelay/outbox-relay/outbox"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

type order struct {
	ID     int64
	Status string
}

func run(ctx context.Context) error {
	db, err := gorm.Open(postgres.Open(os.Getenv("DATABASE_URL")))
	if err != nil {
		return err
	}
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Model(&order{ID: 42}).Update("status", "paid").Error; err != nil {
			return err
		}
		_, err := outbox.EnqueueSQL(ctx, tx.Statement.ConnPool.(outbox.SQLTx),
			outbox.Message{Topic: "orders", Key: []byte("42"), Value: []byte(`{"id":42,"status":"paid"}`)})
		return err
	})
}
