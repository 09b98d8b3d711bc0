package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// server is a started Postgres or Kafka: its URL or seeds, and how to stop it.
type server struct {
	address string
	stop    func()
}

type starter func(context.Context) (server, error)

// source lists the ways to get one server, best first.
type source struct {
	variable                   string
	container, local, embedded starter
	standIn                    string
}

type pair struct{ postgres, kafka server }

func startPair(ctx context.Context, fallback bool) (*pair, error) {
	postgres := source{servers.EnvDatabaseURL, postgresContainer, localPostgres, embeddedPostgres, "an embedded Postgres"}
	kafka := source{servers.EnvBrokers, kafkaContainer, localKafka, embeddedKafka, "kfake, an in-memory imitation of Kafka"}
	var p pair
	var starts errgroup.Group
	starts.Go(func() (err error) { p.postgres, err = postgres.start(ctx, fallback); return err })
	starts.Go(func() (err error) { p.kafka, err = kafka.start(ctx, fallback); return err })
	if err := starts.Wait(); err != nil {
		p.close()
		return nil, err
	}
	return &p, nil
}

func (s source) start(ctx context.Context, fallback bool) (server, error) {
	if address := os.Getenv(s.variable); address != "" {
		return server{address: address}, nil
	}
	start := s.local
	if dockerAnswers(ctx) {
		start = s.container
	}
	started, err := start(ctx)
	if err != nil && fallback && ctx.Err() == nil {
		log.Printf("using %s, because: %v", s.standIn, err)
		return s.embedded(ctx)
	}
	return started, err
}

func dockerAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, "docker", "version").Run() == nil
}

func localPostgres(ctx context.Context) (server, error) {
	pg, err := servers.StartPostgres(ctx, servers.PostgresOptions{})
	if err != nil {
		return server{}, err
	}
	log.Printf("Postgres from %s is on %s", pg.BinDir(), pg.Addr())
	return server{pg.URL("postgres"), pg.Close}, nil
}

func localKafka(ctx context.Context) (server, error) {
	log.Printf("starting Apache Kafka %s; the first start fetches its jars", servers.DefaultKafka)
	kafka, err := servers.StartKafka(ctx, servers.KafkaOptions{})
	if err != nil {
		return server{}, err
	}
	seeds := strings.Join(kafka.Seeds(), ",")
	log.Printf("Apache Kafka is on %s", seeds)
	return server{seeds, kafka.Close}, nil
}

func (p *pair) variables() []string {
	return []string{
		"RELAY_DATABASE_URL=" + p.postgres.address,
		"RELAY_BROKERS=" + p.kafka.address,
		servers.EnvDatabaseURL + "=" + p.postgres.address,
		servers.EnvBrokers + "=" + p.kafka.address,
	}
}

func (p *pair) close() {
	for _, s := range []server{p.postgres, p.kafka} {
		if s.stop != nil {
			s.stop()
		}
	}
	*p = pair{}
}
