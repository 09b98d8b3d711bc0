package main

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func embeddedPostgres(ctx context.Context) (server, error) {
	pg, err := servers.StartEmbeddedPostgres(ctx)
	if err != nil {
		return server{}, err
	}
	return server{pg.URL("postgres"), pg.Close}, nil
}

func embeddedKafka(context.Context) (server, error) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return server{}, err
	}
	return server{strings.Join(cluster.ListenAddrs(), ","), cluster.Close}, nil
}
