package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
)

// books holds what the two databases and the email topic each say.
type books struct {
	paid, refunded int // orders
	forgotten      int // paid, and neither reserved nor refunded
	settledOnce    int // reserved once and confirmed, or refunded and not reserved
	toldRight      int // one receipt, and one refund notice if refunded
	emails         int

	centsTaken, centsReserved int64
	unitsGone, unitsConfirmed int64
}

func doBooks(ctx context.Context, s *stage, mail *mailbox) (b books, _ error) {
	var order int
	var status string
	statuses, reservations := map[int]string{}, map[int]int{}
	rows, _ := s.orders.Query(ctx, `SELECT id, status FROM orders WHERE status <> 'new'`)
	_, ordersErr := pgx.ForEachRow(rows, []any{&order, &status}, func() error {
		statuses[order] = status
		return nil
	})
	rows, _ = s.inventory.Query(ctx, `SELECT order_id FROM reservations`)
	_, reservationsErr := pgx.ForEachRow(rows, []any{&order}, func() error {
		reservations[order]++
		return nil
	})
	b.tally(statuses, reservations, mail.all())

	return b, errors.Join(ordersErr, reservationsErr,
		s.orders.QueryRow(ctx, `SELECT (SELECT sum($1 - cents) FROM customers),
			(SELECT coalesce(sum(quantity), 0) FROM orders WHERE status = 'confirmed')`, openingCents).Scan(&b.centsTaken, &b.unitsConfirmed),
		s.inventory.QueryRow(ctx, `SELECT (SELECT $1 - sum(quantity) FROM stock),
			(SELECT coalesce(sum(cents), 0) FROM reservations)`, s.openingStock).Scan(&b.unitsGone, &b.centsReserved))
}

// tally checks order by order, so that a loss and a repeat cannot cancel out.
func (b *books) tally(statuses map[int]string, reservations map[int]int, emails []shop.Email) {
	type notice struct {
		order int
		about string
	}
	notices := map[notice]int{}
	for _, email := range emails {
		notices[notice{email.Order, email.About}]++
	}
	b.paid, b.emails = len(statuses), len(emails)
	for order, status := range statuses {
		refunds := 0
		if status == shop.Refunded {
			refunds = 1
		}
		b.refunded += refunds
		switch {
		case status == shop.Paid && reservations[order] == 0:
			b.forgotten++
		case status != shop.Paid && reservations[order]+refunds == 1:
			b.settledOnce++
		}
		if notices[notice{order, shop.Paid}] == 1 && notices[notice{order, shop.Refunded}] == refunds {
			b.toldRight++
		}
	}
}

// print shows the audit, and reports whether it all adds up.
func (b books) print() bool {
	dollars := func(cents int64) string { return fmt.Sprintf("$%d.%02d", cents/100, cents%100) }
	sound := true
	check := func(subject string, ok bool, format string, args ...any) {
		verdict := "ok"
		if !ok {
			verdict, sound = "WRONG", false
		}
		say("%-5s  %-6s  %s", verdict, subject, fmt.Sprintf(format, args...))
	}
	check("orders", b.settledOnce == b.paid, "%d paid; %d reserved or refunded exactly once", b.paid, b.settledOnce)
	check("money", b.centsTaken == b.centsReserved, "%s taken from customers; %s of goods reserved", dollars(b.centsTaken), dollars(b.centsReserved))
	check("stock", b.unitsGone == b.unitsConfirmed, "%d units left the shelves; %d are in confirmed orders", b.unitsGone, b.unitsConfirmed)
	check("emails", b.toldRight == b.paid && b.emails == b.paid+b.refunded, "%d sent, for %d payments and %d refunds", b.emails, b.paid, b.refunded)
	return sound
}
