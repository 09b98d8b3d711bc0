package shop

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// OrdersSchema is the order service's database.
const OrdersSchema = `
CREATE TABLE customers (id integer PRIMARY KEY, cents bigint NOT NULL);
CREATE TABLE orders (
  id       integer PRIMARY KEY,
  customer integer NOT NULL REFERENCES customers,
  sku      text NOT NULL,
  quantity integer NOT NULL,
  cents    integer NOT NULL,
  status   text NOT NULL DEFAULT 'new'
)`

// ErrDeclined says that the customer cannot pay.
var ErrDeclined = errors.New("payment declined")

// Orders is the order service.
type Orders struct{ Topics Topics }

// Pay pays an order and tells three topics, all in tx. A repeated request does nothing.
func (o Orders) Pay(ctx context.Context, tx pgx.Tx, order int) error {
	paid, err := markPaid(ctx, tx, order)
	if paid == nil {
		return err
	}
	if _, err := outbox.Enqueue(ctx, tx, o.announce(*paid)...); err != nil {
		return err
	}
	return charge(ctx, tx, *paid) // If this fails, the events roll back too.
}

// Settle handles the inventory's answer: it confirms the order, or refunds it.
func (o Orders) Settle(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	var e Event
	if err := json.Unmarshal(rec.Value, &e); err != nil {
		return dedupe.Permanent(err)
	}
	if e.Kind == Reserved {
		_, err := tx.Exec(ctx, `UPDATE orders SET status = 'confirmed' WHERE id = $1`, e.Order)
		return err
	}
	_, err := tx.Exec(ctx, `
		WITH refunded AS (UPDATE orders SET status = 'refunded' WHERE id = $1 RETURNING customer, cents)
		UPDATE customers c SET cents = c.cents + r.cents FROM refunded r WHERE c.id = r.customer`, e.Order)
	if err != nil {
		return err
	}
	e.Kind = Refunded
	_, err = outbox.Enqueue(ctx, tx,
		e.message(o.Topics.Orders, strconv.Itoa(e.Order)),
		e.message(o.Topics.Notifications, strconv.Itoa(e.Customer)))
	return err
}

func (o Orders) announce(paid Event) []outbox.Message {
	return []outbox.Message{
		paid.message(o.Topics.Orders, strconv.Itoa(paid.Order)),
		paid.message(o.Topics.Inventory, paid.SKU),
		paid.message(o.Topics.Notifications, strconv.Itoa(paid.Customer)),
	}
}

// markPaid returns nil if the order is not waiting for payment.
func markPaid(ctx context.Context, tx pgx.Tx, order int) (*Event, error) {
	e := Event{Kind: Paid, Order: order}
	err := tx.QueryRow(ctx, `UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'new'
		RETURNING customer, sku, quantity, cents`, order).Scan(&e.Customer, &e.SKU, &e.Quantity, &e.Cents)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &e, nil
}

func charge(ctx context.Context, tx pgx.Tx, paid Event) error {
	tag, err := tx.Exec(ctx, `UPDATE customers SET cents = cents - $2 WHERE id = $1 AND cents >= $2`, paid.Customer, paid.Cents)
	if err == nil && tag.RowsAffected() == 0 {
		return ErrDeclined
	}
	return err
}
