package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
	"github.com/outboxrelay/outbox-relay/migrations"
)

const (
	ordersRelay    = "orders relay"
	inventoryRelay = "inventory relay"

	partitions   = 3
	customers    = 500
	openingCents = 1_000_000_000 // of each customer
	skus         = 20
	// Orders 1 to scriptedOrders are for the first part; nobody can afford declinedOrder.
	scriptedOrders = 5
	declinedOrder  = 2
)

// stage is one shop: its databases, topics and processes, all under one random name.
type stage struct {
	name         string
	topics       shop.Topics
	openingStock int // of all SKUs
	kafka        *kadm.Client
	orders       *pgxpool.Pool
	inventory    *pgxpool.Pool
	paymentsURL  string
	processes    map[string]*process
	undo         []func(context.Context) error
}

func topicsOf(name string) shop.Topics {
	return shop.Topics{
		Orders: name + ".orders", Inventory: name + ".inventory", Stock: name + ".stock",
		Notifications: name + ".notifications", Emails: name + ".emails",
	}
}

func groupOf(name, service string) string { return name + "." + service }

func seeds() kgo.Opt {
	return kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(os.Getenv("RELAY_BROKERS"), ",", " "))...)
}

// withStage sets a shop up, runs play, and takes everything down again. The
// context of play ends if a process dies by itself.
func withStage(ctx context.Context, naive bool, play func(context.Context, *stage) error) (err error) {
	name := "shop_" + strings.ToLower(rand.Text()[:8])
	s := &stage{name: name, topics: topicsOf(name)}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		for _, undo := range slices.Backward(s.undo) {
			err = errors.Join(err, undo(ctx))
		}
	}()
	if err := s.createTopics(ctx); err != nil {
		return fmt.Errorf("create topics: %w", err)
	}
	if err := s.createDatabases(ctx); err != nil {
		return fmt.Errorf("create databases: %w", err)
	}
	if err := s.startProcesses(naive, fail); err != nil {
		return err
	}
	return play(ctx, s)
}

func (s *stage) createTopics(ctx context.Context) error {
	client, err := kgo.NewClient(seeds(), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return err
	}
	s.kafka = kadm.NewClient(client)
	s.undo = append(s.undo, func(ctx context.Context) error {
		defer client.Close()
		topics, err := s.kafka.ListTopics(ctx)
		if err != nil {
			return err
		}
		// The relays' checkpoint topics carry the name too.
		deleted, err := s.kafka.DeleteTopics(ctx, slices.DeleteFunc(topics.Names(), func(t string) bool { return !strings.Contains(t, s.name) })...)
		return errors.Join(err, deleted.Error())
	})
	t := s.topics
	created, err := s.kafka.CreateTopics(ctx, partitions, -1, nil, t.Orders, t.Inventory, t.Stock, t.Notifications, t.Emails)
	return errors.Join(err, created.Error())
}

func (s *stage) createDatabases(ctx context.Context) (err error) {
	if s.orders, err = s.createDatabase(ctx, ordersService); err != nil {
		return err
	}
	if s.inventory, err = s.createDatabase(ctx, inventoryService); err != nil {
		return err
	}
	var both errgroup.Group
	both.Go(func() error {
		return install(ctx, s.orders, shop.OrdersSchema+fmt.Sprintf(`;
			INSERT INTO customers SELECT n, %d FROM generate_series(0, %d - 1) n;
			INSERT INTO orders SELECT n, n %% %[2]d, 'sku-' || n %% %d, 1 + n %% 3,
			  CASE n WHEN %d THEN 2 * %[1]d ELSE (1 + n %% 3) * 1250 END FROM generate_series(1, %[5]d) n`,
			openingCents, customers, skus, declinedOrder, scriptedOrders+*orderCount))
	})
	both.Go(func() error {
		// The first few SKUs run out one after another, so refunds meet the kills too.
		return install(ctx, s.inventory, shop.InventorySchema+fmt.Sprintf(`;
			INSERT INTO stock SELECT 'sku-' || n, 5 + n * %d FROM generate_series(0, %d - 1) n`, *orderCount/skus/2, skus))
	})
	if err := both.Wait(); err != nil {
		return err
	}
	return s.inventory.QueryRow(ctx, `SELECT sum(quantity) FROM stock`).Scan(&s.openingStock)
}

func install(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	if err := errors.Join(migrations.Outbox.Up(ctx, pool), migrations.Inbox.Up(ctx, pool)); err != nil {
		return err
	}
	_, err := pool.Exec(ctx, schema)
	return err
}

func (s *stage) createDatabase(ctx context.Context, service string) (*pgxpool.Pool, error) {
	name := s.name + "_" + service
	u, err := url.Parse(os.Getenv("RELAY_DATABASE_URL"))
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return nil, errors.New("RELAY_DATABASE_URL must be a postgres:// URL")
	}
	u.Path = "/" + name
	s.undo = append(s.undo, func(ctx context.Context) error {
		return administer(ctx, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)")
	})
	if err := administer(ctx, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, u.String())
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func(context.Context) error {
		pool.Close()
		return nil
	})
	return pool, nil
}

func administer(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, os.Getenv("RELAY_DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func (s *stage) startProcesses(naive bool, fail func(error)) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func(context.Context) error { return socket.Close() })
	s.paymentsURL = "http://" + listener.Addr().String()

	s.processes = map[string]*process{}
	relay := os.Getenv("RELAY_BIN")
	for _, p := range []struct {
		name, program, argument string
		database                *pgxpool.Pool
	}{
		{ordersRelay, relay, "run", s.orders},
		{inventoryRelay, relay, "run", s.inventory},
		{ordersService, self, ordersService, s.orders},
		{inventoryService, self, inventoryService, s.inventory},
		{notificationsService, self, notificationsService, nil},
	} {
		env := append(os.Environ(), "SHOP_NAME="+s.name, "SHOP_NAIVE="+strconv.FormatBool(naive), "RELAY_LISTEN=127.0.0.1:0")
		if p.database != nil {
			config := p.database.Config()
			env = append(env, "RELAY_DATABASE_URL="+config.ConnString(), "RELAY_NAME="+config.ConnConfig.Database)
		}
		running := &process{name: p.name, died: fail, command: func() *exec.Cmd {
			cmd := exec.Command(p.program, p.argument)
			cmd.Env = env
			if p.name == ordersService {
				cmd.ExtraFiles = []*os.File{socket}
			}
			return cmd
		}}
		if err := running.start(); err != nil {
			return err
		}
		s.processes[p.name] = running
		s.undo = append(s.undo, func(context.Context) error {
			running.kill()
			return nil
		})
	}
	return nil
}
