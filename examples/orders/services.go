package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
)

// The services, which are also the arguments that make this program one of them.
const (
	ordersService        = "orders"
	inventoryService     = "inventory"
	notificationsService = "notifications"
)

// listenerFD is where the order service finds its socket, which outlives its crashes.
const listenerFD = 3

// runService runs one service of the shop that SHOP_NAME names.
func runService(ctx context.Context, service string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // Ends when the demo does.
		stop()
	}()

	name := os.Getenv("SHOP_NAME")
	topics := topicsOf(name)
	cfg := dedupe.Config{Brokers: []string{os.Getenv("RELAY_BROKERS")}, Group: groupOf(name, service), InstanceID: "only"}
	if service == notificationsService {
		cfg.Topics = []string{topics.Notifications}
		return dedupe.Transform(ctx, cfg, shop.Notifications{Topics: topics}.Compose)
	}

	pool, err := pgxpool.New(ctx, os.Getenv("RELAY_DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	switch service {
	case inventoryService:
		cfg.Topics = []string{topics.Inventory}
		return dedupe.Consume(ctx, pool, cfg, shop.Inventory{Topics: topics}.Reserve)
	case ordersService:
		orders := shop.Orders{Topics: topics}
		served := make(chan error, 1)
		go func() {
			served <- servePayments(ctx, pool, orders)
			stop()
		}()
		cfg.Topics = []string{topics.Stock}
		err := dedupe.Consume(ctx, pool, cfg, orders.Settle)
		stop()
		return errors.Join(err, <-served)
	}
	return fmt.Errorf("no service is called %q; run the demo without arguments", service)
}

func servePayments(ctx context.Context, pool *pgxpool.Pool, orders shop.Orders) error {
	pay := func(ctx context.Context, order int) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return orders.Pay(ctx, tx, order) })
	}
	if os.Getenv("SHOP_NAIVE") == "true" {
		kafka, err := kgo.NewClient(seeds(), kgo.ProducerLinger(0)) // Sends at once, which is its best chance.
		if err != nil {
			return err
		}
		defer kafka.Close()
		pay = func(ctx context.Context, order int) error { return orders.PayNaively(ctx, pool, kafka, order) }
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{id}/pay", func(w http.ResponseWriter, r *http.Request) {
		order, err := strconv.Atoi(r.PathValue("id"))
		if err != nil {
			http.NotFound(w, r)
		} else if err := pay(r.Context(), order); errors.Is(err, shop.ErrDeclined) {
			http.Error(w, err.Error(), http.StatusPaymentRequired)
		} else if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	})
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
