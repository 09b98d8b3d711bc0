package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
)

// showBasics pays a few orders, and shows what a read_committed consumer gets.
func showBasics(ctx context.Context, s *stage) error {
	reader, err := kgo.NewClient(seeds(), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeTopics(s.topics.Orders, s.topics.Inventory, s.topics.Notifications))
	if err != nil {
		return err
	}
	defer reader.Close()

	heading("1. Paying order 1 writes to three topics in one transaction")
	if err := s.payAll(ctx, 1); err != nil {
		return err
	}
	if err := s.expect(ctx, reader, 1); err != nil {
		return err
	}

	heading("2. Order %d enqueues its events, is declined, and rolls back; order 3 is paid", declinedOrder)
	if paid, err := s.pay(ctx, declinedOrder); err != nil {
		return err
	} else if paid {
		return fmt.Errorf("order %d was not declined", declinedOrder)
	}
	if err := s.payAll(ctx, 3); err != nil {
		return err
	}
	if err := s.expect(ctx, reader, 3); err != nil {
		return err
	}
	say("Nothing came of order %d.", declinedOrder)

	heading("3. The relay is killed with SIGKILL, orders 4 and 5 are paid, and it starts again")
	s.processes[ordersRelay].kill()
	if err := s.payAll(ctx, 4, 5); err != nil {
		return err
	}
	if err := s.processes[ordersRelay].start(); err != nil {
		return err
	}
	if err := s.expect(ctx, reader, 4, 5); err != nil {
		return err
	}
	say("Nothing was lost, and nothing came twice.")
	return nil
}

// expect prints the next payment events, which must be three for each of orders and no others.
func (s *stage) expect(ctx context.Context, reader *kgo.Client, orders ...int) error {
	type arrival struct {
		order int
		topic string
	}
	wanted := map[arrival]bool{}
	for _, order := range orders {
		for _, topic := range []string{s.topics.Orders, s.topics.Inventory, s.topics.Notifications} {
			wanted[arrival{order, topic}] = true
		}
	}
	var lines []string
	for len(wanted) > 0 {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for rec := range fetches.RecordsAll() {
			var e shop.Event
			if err := json.Unmarshal(rec.Value, &e); err != nil {
				return err
			}
			if !wanted[arrival{e.Order, rec.Topic}] {
				return fmt.Errorf("unexpected on %s: %s", rec.Topic, rec.Value)
			}
			delete(wanted, arrival{e.Order, rec.Topic})
			lines = append(lines, fmt.Sprintf("order %d %s  ->  %-13s  partition %d, offset %d",
				e.Order, e.Kind, strings.TrimPrefix(rec.Topic, s.name+"."), rec.Partition, rec.Offset))
		}
	}
	slices.Sort(lines)
	for _, line := range lines {
		say("%s", line)
	}
	return nil
}
