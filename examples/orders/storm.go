package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const shoppers = 16

// victims are killed in this order, evenly spread over the load.
var victims = []string{
	inventoryService, ordersService, ordersRelay, notificationsService, inventoryRelay,
	ordersService, inventoryService, notificationsService, ordersService,
}

var payments = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: shoppers}}

// runStorm pays every order while it kills the processes, and does the books
// once all is quiet.
func runStorm(ctx context.Context, s *stage) (books, error) {
	emails, err := readEmails(s)
	if err != nil {
		return books{}, err
	}
	defer emails.close()

	killed := make(chan string, len(victims))
	done := make(chan error, 1)
	go func() {
		var answered atomic.Int64
		work, workCtx := errgroup.WithContext(ctx)
		work.Go(func() error { return s.shopAll(workCtx, &answered) })
		work.Go(func() error { return s.killAll(workCtx, &answered, killed) })
		if err := work.Wait(); err != nil {
			done <- err
			return
		}
		done <- s.awaitQuiet(ctx, emails)
	}()

	say("%5s %7s %9s %9s %7s   %s", "time", "paid", "reserved", "refunded", "emails", "killed")
	began := time.Now()
	for tick := time.Tick(time.Second); ; {
		select {
		case <-tick:
			s.printCounts(ctx, began, emails, killed)
		case err := <-done:
			if err != nil {
				return books{}, err
			}
			s.printCounts(ctx, began, emails, killed)
			return doBooks(ctx, s, emails)
		}
	}
}

func (s *stage) printCounts(ctx context.Context, began time.Time, emails *mailbox, killed chan string) {
	var paid, refunded, reserved int
	if s.orders.QueryRow(ctx, `SELECT count(*) FILTER (WHERE status <> 'new'), count(*) FILTER (WHERE status = 'refunded') FROM orders`).Scan(&paid, &refunded) != nil ||
		s.inventory.QueryRow(ctx, `SELECT count(*) FROM reservations`).Scan(&reserved) != nil {
		return // The audit meets the same error, and reports it.
	}
	var names []string
	for len(killed) > 0 {
		names = append(names, <-killed)
	}
	line := fmt.Sprintf("%3.0f s %7d %9d %9d %7d   %s", time.Since(began).Seconds(), paid, reserved, refunded, emails.count(), strings.Join(names, ", "))
	say("%s", strings.TrimRight(line, " "))
}

// shopAll pays the orders at an even rate. Every tenth shopper clicks twice.
func (s *stage) shopAll(ctx context.Context, answered *atomic.Int64) error {
	shopping, ctx := errgroup.WithContext(ctx)
	shopping.SetLimit(shoppers)
	began := time.Now()
	for n := range *orderCount {
		if pause(ctx, time.Until(began.Add(*loadTime/time.Duration(*orderCount)*time.Duration(n)))) != nil {
			break
		}
		shopping.Go(func() error {
			defer answered.Add(1)
			order := scriptedOrders + 1 + n
			if n%10 == 0 {
				return s.payAll(ctx, order, order)
			}
			return s.payAll(ctx, order)
		})
	}
	return shopping.Wait()
}

func (s *stage) killAll(ctx context.Context, answered *atomic.Int64, killed chan<- string) error {
	for i, name := range victims {
		due := int64(*orderCount * (i + 1) / (len(victims) + 1))
		if err := waitFor(ctx, "payments", func() (bool, error) { return answered.Load() >= due, nil }); err != nil {
			return err
		}
		s.processes[name].kill()
		killed <- name
		if err := s.processes[name].start(); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) payAll(ctx context.Context, orders ...int) error {
	for _, order := range orders {
		if paid, err := s.pay(ctx, order); err != nil {
			return err
		} else if !paid {
			return fmt.Errorf("order %d was declined", order)
		}
	}
	return nil
}

// pay repeats the request until it has an answer, as a careful client does.
func (s *stage) pay(ctx context.Context, order int) (paid bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("%s/orders/%d/pay", s.paymentsURL, order), nil)
	if err != nil {
		return false, err
	}
	err = waitFor(ctx, "the order service", func() (bool, error) {
		resp, err := payments.Do(req)
		if err == nil {
			defer resp.Body.Close()
			paid = resp.StatusCode == http.StatusOK
		}
		return err == nil && (paid || resp.StatusCode == http.StatusPaymentRequired), nil
	})
	return paid, err
}

// awaitQuiet follows the events down the chain until each step has nothing
// left. It does not wait for the right totals, which would hide a late repeat.
func (s *stage) awaitQuiet(ctx context.Context, emails *mailbox) error {
	published := func(pool *pgxpool.Pool) func() (bool, error) {
		return func() (none bool, err error) {
			err = pool.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM outbox.pending)`).Scan(&none)
			return none, err
		}
	}
	consumed := func(service, topic string) func() (bool, error) {
		return func() (bool, error) {
			committed, err := s.kafka.FetchOffsets(ctx, groupOf(s.name, service))
			if err != nil {
				return false, err
			}
			return s.atEnd(ctx, topic, func(partition int32) int64 { return committed[topic][partition].At })
		}
	}
	for _, step := range []struct {
		who  string
		idle func() (bool, error)
	}{
		{ordersRelay, published(s.orders)},
		{inventoryService, consumed(inventoryService, s.topics.Inventory)},
		{inventoryRelay, published(s.inventory)},
		{ordersService, consumed(ordersService, s.topics.Stock)},
		{ordersRelay, published(s.orders)},
		{notificationsService, consumed(notificationsService, s.topics.Notifications)},
		{"the emails", func() (bool, error) { return s.atEnd(ctx, s.topics.Emails, emails.position) }},
	} {
		if err := waitFor(ctx, step.who, step.idle); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) atEnd(ctx context.Context, topic string, position func(partition int32) int64) (bool, error) {
	ends, err := s.kafka.ListEndOffsets(ctx, topic)
	for partition, end := range ends[topic] {
		if end.Err != nil || position(partition) < end.Offset {
			return false, err
		}
	}
	return true, err
}
