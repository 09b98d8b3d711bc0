package main

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// oneWay makes each round trip 2 ms longer.
const oneWay = time.Millisecond

func (l *lab) measureDelayed(ctx context.Context) error {
	if l.kafka != nil {
		return l.compareDelayed(ctx, l.kafka, l.home)
	}
	return l.withCluster(ctx, servers.KafkaOptions{Production: true, Proxied: true}, func(kafka *servers.Kafka, at *site) error {
		return l.compareDelayed(ctx, kafka, at)
	})
}

func (l *lab) compareDelayed(ctx context.Context, kafka *servers.Kafka, near *site) error {
	address, err := url.Parse(l.postgres)
	if err != nil {
		return err
	}
	postgres, err := proxy.New(address.Host)
	if err != nil {
		return err
	}
	defer postgres.Close()
	postgres.Delay(oneWay)
	kafka.Brokers[0].Proxy.Delay(oneWay)
	far := *near
	far.sideSeeds, far.postgresProxy = kafka.Seeds(), postgres.Addr()
	return l.compareAt(ctx, &far)
}

func (l *lab) measureThreeBrokers(ctx context.Context) error {
	return l.withCluster(ctx, servers.KafkaOptions{Production: true, Brokers: 3}, func(_ *servers.Kafka, at *site) error {
		count := transformSizes[1]
		return errors.Join(l.compareAt(ctx, at), l.transformAt(ctx, at, "Transform of "+recordsName(count), count))
	})
}

func (l *lab) withCluster(ctx context.Context, opts servers.KafkaOptions, use func(*servers.Kafka, *site) error) error {
	kafka, err := servers.StartKafka(ctx, opts)
	if err != nil {
		return err
	}
	defer kafka.Close()
	at, err := newSite(kafka.DirectSeeds())
	if err != nil {
		return err
	}
	defer at.close()
	if err := l.warmBrokers(ctx, at); err != nil {
		return err
	}
	return use(kafka, at)
}

// compareAt repeats one drain and one rate with the sides that use Kafka's transactions.
func (l *lab) compareAt(ctx context.Context, at *site) error {
	events := smallTriples
	events.fast, events.debezium = 600_000, 150_000
	return errors.Join(l.compareDrains(ctx, at, exactlyOnce, events), l.compareLatency(ctx, at, exactlyOnce, liveRates[0]))
}
