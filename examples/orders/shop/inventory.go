package shop

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// InventorySchema is the inventory service's database.
const InventorySchema = `
CREATE TABLE stock (sku text PRIMARY KEY, quantity integer NOT NULL);
CREATE TABLE reservations (
  id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  order_id integer NOT NULL,
  quantity integer NOT NULL,
  cents    integer NOT NULL
)`

// Inventory is the inventory service.
type Inventory struct{ Topics Topics }

// Reserve deducts a paid order's stock, and answers in the same transaction.
func (i Inventory) Reserve(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	var e Event
	if err := json.Unmarshal(rec.Value, &e); err != nil {
		return dedupe.Permanent(err)
	}
	tag, err := tx.Exec(ctx, `
		WITH taken AS (UPDATE stock SET quantity = quantity - $2 WHERE sku = $1 AND quantity >= $2 RETURNING sku)
		INSERT INTO reservations (order_id, quantity, cents) SELECT $3, $2, $4 FROM taken`,
		e.SKU, e.Quantity, e.Order, e.Cents)
	if err != nil {
		return err
	}
	e.Kind = Reserved
	if tag.RowsAffected() == 0 {
		e.Kind = OutOfStock
	}
	_, err = outbox.Enqueue(ctx, tx, e.message(i.Topics.Stock, strconv.Itoa(e.Order)))
	return err
}
