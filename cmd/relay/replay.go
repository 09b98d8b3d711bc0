package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/replay"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(&cli.Command{
		Name:  "replay",
		Usage: "Publish retained events again",
		Description: "Each record is the original, with its idempotency key, plus the header outbox-replay. So a dedupe consumer\n" +
			"skips what it has applied within its window, and applies the rest. Other consumers see old events after\n" +
			"newer ones. Pending, parked, discarded and erased events are left out. The relay is not disturbed.\n\n" +
			"   relay replay --since 15m --topic orders --dry-run\n" +
			"   relay replay --topic orders --key 4711 --to orders.debug",
		Flags: kafkaFlags(append(filterFlags(),
			&cli.BoolFlag{Name: "all", Usage: "replay all that is retained, if no other flag chooses"},
			topicFlag("to", "send every record to this `TOPIC`, which must exist", false),
			&cli.BoolFlag{Name: "dry-run", Usage: "only count; needs no Kafka"},
			&cli.BoolFlag{Name: "at-least-once", Usage: "use no Kafka transactions, for brokers that lack them", Sources: env("at-least-once")},
			&cli.DurationFlag{Name: "transaction-timeout", Value: time.Minute, Usage: "the time that one Kafka transaction may take",
				Validator: atLeastASecond},
		)...),
		Action: operate(runReplay),
	})
}

func atLeastASecond(d time.Duration) error {
	if d < time.Second {
		return errors.New("it is under a second")
	}
	return nil
}

func runReplay(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) (err error) {
	var bars phases
	config := replay.Config{To: cmd.String("to"), DryRun: cmd.Bool("dry-run"), AtLeastOnce: cmd.Bool("at-least-once"),
		TransactionTimeout: cmd.Duration("transaction-timeout"), Progress: bars.update}
	if config.Filter, err = chosenFilter(cmd); err != nil {
		return err
	}
	filtered := slices.ContainsFunc(filterFlags(), func(flag cli.Flag) bool { return cmd.IsSet(flag.Names()[0]) })
	if !filtered && !cmd.Bool("all") {
		return usagef("give --all, or any of --since, --until, --from-id, --to-id, --topic and --key")
	}
	if !config.DryRun {
		if _, config.KafkaOptions, err = kafkaOptions(cmd); err != nil {
			return err
		}
	}
	r, failure := replay.Run(ctx, pool, config)
	bars.done()
	if failure != nil && r.Events == 0 {
		return failure
	}
	err = report(cmd, r, func(p *terminal.Printer) { printReplayed(p, r, config) })
	if failure != nil {
		return fmt.Errorf("the replay is incomplete; to go on, repeat it with --from-id %d: %w", r.ResumeFromID, failure)
	}
	return err
}

func printReplayed(p *terminal.Printer, r replay.Report, config replay.Config) {
	what := fmt.Sprintf("%s (%s)", counted(r.Events, "event"), terminal.Bytes(r.Bytes))
	if config.To != "" {
		what += " to " + config.To
	}
	if r.DryRun {
		p.Linef("Would replay %s.", what)
	} else {
		p.Linef("Replayed %s, with the header outbox-replay: %s.", what, r.ID)
	}
	for _, topic := range slices.Sorted(maps.Keys(r.Topics)) {
		p.Row("  "+topic, terminal.Count(r.Topics[topic]))
	}
	printSkipped(p, r.Skipped)
	if r.OldestAt == nil {
		p.Linef("No events are retained. RELAY_RETENTION says how long they stay.")
	} else if config.Filter.FromID < r.OldestID && config.Filter.Since.Before(*r.OldestAt) {
		p.Linef("The oldest retained event has id %d and was written at %s.", r.OldestID, moment(*r.OldestAt))
	}
}
