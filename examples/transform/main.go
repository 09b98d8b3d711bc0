// Command transform splits each line on one topic into words on another, exactly once.
//
//	go run ./examples/transform
//	echo 'to be or not' | kcat -P -b "$RELAY_BROKERS" -t lines
//
// It needs RELAY_BROKERS and both topics, and runs until Ctrl-C. Start it twice
// to share the work.
package main

import (
	"bytes"
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
)

var (
	from  = flag.String("from", "lines", "the topic to read")
	to    = flag.String("to", "words", "the topic to write")
	group = flag.String("group", "splitter", "the consumer group")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	cfg := dedupe.Config{Brokers: []string{os.Getenv("RELAY_BROKERS")}, Group: *group, Topics: []string{*from}}
	return dedupe.Transform(ctx, cfg, func(_ context.Context, line *kgo.Record) ([]*kgo.Record, error) {
		var words []*kgo.Record
		for word := range bytes.FieldsSeq(line.Value) {
			words = append(words, &kgo.Record{Topic: *to, Key: word, Value: word})
		}
		return words, nil
	})
}
