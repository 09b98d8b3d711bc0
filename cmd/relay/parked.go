package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	limit := func(what string) cli.Flag {
		return &cli.Int32Flag{Name: "limit", Value: 100, Usage: "show at most `N` " + what, Validator: notNegative[int32], Config: decimal}
	}
	register(&cli.Command{
		Name:  "parked",
		Usage: "Inspect and settle the transactions that Kafka will not take",
		Description: "A refused transaction is parked whole, and later ones that share a topic and key wait behind it.\n" +
			"The relay retries by itself, so removing the cause is enough.",
		Commands: []*cli.Command{{
			Name: "list", Usage: "List the parked transactions, oldest first, each with its reason",
			Flags: []cli.Flag{limit("transactions")}, Action: operate(listParked),
		}, {
			Name: "show", Usage: "Show one parked transaction and its events", ArgsUsage: "ID",
			Flags:  []cli.Flag{limit("events"), &cli.BoolFlag{Name: "payloads", Usage: "print the payloads too"}},
			Action: operate(showParked),
		}, {
			Name: "retry", Usage: "Have the relay try everything that is parked now, not after its back-off", ArgsUsage: "[ID...]",
			Description: "Transactions are released in order, so all are retried. An ID only checks that it is parked.",
			Action:      operate(retryParked),
		}, {
			Name: "redirect", Usage: "Send parked events to another topic or partition", ArgsUsage: "[ID...]",
			Description: "Changes the events for the topic --from in the given transactions, or in all that are parked.\n" +
				"Transactions stay whole, and keys, payloads and headers stay as they are.\n\n" +
				"   relay parked redirect --from oders --to orders\n" +
				"   relay parked redirect --from orders --to orders 4711    (drops a partition number that does not exist)",
			Flags: []cli.Flag{
				topicFlag("from", "the `TOPIC` that the events have now", true),
				topicFlag("to", "the `TOPIC` to send them to", true),
				&cli.Int32Flag{Name: "partition", Usage: "the partition `N` to send them to", DefaultText: "by key", Validator: notNegative[int32], Config: decimal},
			},
			Action: operate(redirectParked),
		}, {
			Name: "discard", Usage: "Give parked transactions up for good", ArgsUsage: "ID...",
			Description: "None of their events is ever published, on any topic, and those that waited behind them go on.\n" +
				"To keep a copy, first export their rows of the view outbox.pending.",
			Flags:  []cli.Flag{&cli.BoolFlag{Name: "all", Usage: "discard every parked transaction, those that only wait included"}},
			Action: operate(discardParked),
		}},
	})
}

// parkedChange is the report of retry, redirect and discard.
type parkedChange struct {
	Transactions int64 `json:"transactions"`
	Events       int64 `json:"events"`
}

func (c parkedChange) String() string {
	return counted(c.Events, "event") + " in " + counted(c.Transactions, "transaction")
}

// parkedIDs reads the arguments, which may also be separated by commas.
func parkedIDs(cmd *cli.Command) (ids []int64, err error) {
	for _, word := range strings.Fields(strings.ReplaceAll(strings.Join(cmd.Args().Slice(), " "), ",", " ")) {
		id, err := strconv.ParseInt(word, 10, 64)
		if err != nil || id <= 0 {
			return nil, usagef("%q is not an id from \"relay parked list\"", word)
		}
		ids = append(ids, id)
	}
	if ids == nil && cmd.Args().Present() {
		return nil, usagef("the list of ids is empty")
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func why(t admin.Parked) string {
	switch {
	case t.Releasing:
		return "being released"
	case t.Behind != 0:
		return fmt.Sprintf("waits behind %d", t.Behind)
	}
	return t.Reason
}

func listParked(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	parked, err := admin.ListParked(ctx, pool, int(cmd.Int32("limit")))
	if err != nil {
		return err
	}
	s, err := admin.Status(ctx, pool)
	if err != nil {
		return err
	}
	total := max(s.ParkedTransactions, int64(len(parked)))
	value := struct {
		Total        int64          `json:"total"`
		Transactions []admin.Parked `json:"transactions"`
	}{total, parked}
	return report(cmd, value, func(p *terminal.Printer) {
		if total == 0 {
			p.Linef("Nothing is parked.")
			return
		}
		p.Row("ID", "PARKED FOR", "EVENTS", "SIZE", "TOPICS", "REASON")
		for _, t := range parked {
			topics := t.Topics
			if len(topics) > 3 {
				topics = append(topics[:3:3], "...")
			}
			p.Row(t.ID, age(time.Since(t.ParkedAt)), terminal.Count(t.Events), terminal.Bytes(t.Bytes), strings.Join(topics, ","), why(t))
		}
		printRest(p, total-int64(len(parked)))
	})
}

func printRest(p *terminal.Printer, rest int64) {
	if rest > 0 {
		p.Linef("and %s more; raise --limit to see them", terminal.Count(rest))
	}
}

func showParked(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	ids, err := parkedIDs(cmd)
	if err != nil || len(ids) != 1 {
		return cmp.Or(err, usagef("give one id from \"relay parked list\""))
	}
	t, err := admin.ShowParked(ctx, pool, ids[0], int(cmd.Int32("limit")), cmd.Bool("payloads"))
	if err != nil {
		return err
	}
	return report(cmd, t, func(p *terminal.Printer) {
		p.Row("id", t.ID)
		p.Row("written", moment(t.CreatedAt))
		p.Row("parked", moment(t.ParkedAt))
		p.Row("size", counted(t.Events, "event")+", "+terminal.Bytes(t.Bytes))
		p.Row("reason", why(t.Parked))
		p.Linef("")
		columns := 6
		if cmd.Bool("payloads") {
			columns++
		}
		p.Row([]any{"EVENT", "TOPIC", "PARTITION", "SIZE", "IDEMPOTENCY KEY", "KEY", "PAYLOAD"}[:columns]...)
		for _, e := range t.FirstEvents {
			partition := "by key"
			if e.Partition != nil {
				partition = fmt.Sprint(*e.Partition)
			}
			p.Row([]any{e.ID, cmp.Or(e.Topic, "(erased)"), partition, terminal.Bytes(e.Bytes), e.IdempotencyKey,
				textOrNull(e.Key), textOrNull(e.Payload)}[:columns]...)
		}
		printRest(p, t.Events-int64(len(t.FirstEvents)))
	})
}

func textOrNull(b []byte) string {
	if b == nil {
		return "(null)"
	}
	return string(b)
}

func retryParked(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	ids, err := parkedIDs(cmd)
	if err != nil {
		return err
	}
	s, err := admin.Status(ctx, pool)
	if err != nil {
		return err
	}
	if err := admin.RetryParked(ctx, pool, ids); err != nil {
		return err
	}
	asked := parkedChange{s.ParkedTransactions, s.ParkedEvents}
	return report(cmd, asked, func(p *terminal.Printer) {
		switch {
		case asked.Transactions == 0:
			p.Linef("Nothing is parked.")
		case s.Leader == "" || s.Paused:
			p.Linef("No relay is publishing. Once one is, it retries %s.", asked)
		default:
			p.Linef("The relay is retrying %s. \"relay parked list\" shows what remains.", asked)
		}
	})
}

func redirectParked(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	chosen, err := parkedIDs(cmd)
	if err != nil {
		return err
	}
	from, to := cmd.String("from"), cmd.String("to")
	ids, err := admin.ParkedIDs(ctx, pool, from)
	if err != nil {
		return err
	}
	for _, id := range chosen {
		if !slices.Contains(ids, id) {
			return fmt.Errorf("no parked transaction %d has an event for the topic %q; see \"relay parked list\"", id, from)
		}
	}
	if chosen != nil {
		ids = chosen
	} else if len(ids) == 0 {
		return fmt.Errorf("no parked event has the topic %q; see \"relay parked list\"", from)
	}
	var partition *int32
	if cmd.IsSet("partition") {
		partition = new(cmd.Int32("partition"))
	}
	done := parkedChange{Transactions: int64(len(ids))}
	if done.Events, err = admin.RedirectParked(ctx, pool, ids, from, to, partition); err != nil {
		return err
	}
	return report(cmd, done, func(p *terminal.Printer) { p.Linef("Redirected %s from %s to %s.", done, from, to) })
}

func discardParked(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	ids, err := parkedIDs(cmd)
	if err != nil || (ids != nil) == cmd.Bool("all") {
		return cmp.Or(err, usagef("give either ids from \"relay parked list\" or --all"))
	}
	if ids == nil {
		if ids, err = admin.ParkedIDs(ctx, pool, ""); err != nil {
			return err
		}
	}
	done := parkedChange{Transactions: int64(len(ids))}
	if done.Events, err = admin.DiscardParked(ctx, pool, ids); err != nil {
		return err
	}
	return report(cmd, done, func(p *terminal.Printer) { p.Linef("Discarded %s.", done) })
}
