// Command isolation shows why consumers must read committed. It aborts one
// Kafka transaction, commits another, and reads them at both isolation levels:
//
//	read_uncommitted: aborted, committed
//	read_committed:   committed
//
// It needs RELAY_BROKERS, and deletes the topic that it creates.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	seeds := kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(os.Getenv("RELAY_BROKERS"), ",", " "))...)
	topic := "isolation-" + rand.Text()

	producer, err := kgo.NewClient(seeds, kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic))
	if err != nil {
		return err
	}
	defer producer.Close()
	admin := kadm.NewClient(producer)
	if _, err := admin.CreateTopic(ctx, 1, -1, nil, topic); err != nil {
		return err
	}
	defer func() {
		_, deleteErr := admin.DeleteTopic(context.WithoutCancel(ctx), topic)
		err = errors.Join(err, deleteErr)
	}()

	if err := transact(ctx, producer, "aborted", kgo.TryAbort); err != nil {
		return err
	}
	if err := transact(ctx, producer, "committed", kgo.TryCommit); err != nil {
		return err
	}
	if err := show(ctx, "read_uncommitted:", seeds, kgo.ConsumeTopics(topic)); err != nil { // The default.
		return err
	}
	return show(ctx, "read_committed:", seeds, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

func transact(ctx context.Context, producer *kgo.Client, value string, end kgo.TransactionEndTry) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	if err := producer.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr(); err != nil {
		return err
	}
	return producer.EndTransaction(ctx, end)
}

// show prints all that a consumer gets, up to the last record written.
func show(ctx context.Context, label string, opts ...kgo.Opt) error {
	consumer, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	var values []string
	for !slices.Contains(values, "committed") {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for rec := range fetches.RecordsAll() {
			values = append(values, string(rec.Value))
		}
	}
	fmt.Printf("%-17s %s\n", label, strings.Join(values, ", "))
	return nil
}
