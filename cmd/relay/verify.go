package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
	"github.com/outboxrelay/outbox-relay/internal/verify"
)

func init() {
	register(&cli.Command{
		Name:  "verify",
		Usage: "Compare the retained events with what Kafka holds",
		Description: "Reports events that are lost, repeated, altered or reordered, and then exits with status 1.\n" +
			"It only reads, and runs beside traffic. It allows for compaction, Kafka's retention, parking, replays\n" +
			"and other producers. It needs Read and DescribeConfigs on the topics, and room in TMPDIR.",
		Flags: kafkaFlags(append(filterFlags(), &cli.DurationFlag{Name: "wait", Value: 30 * time.Second,
			Usage: "wait this long for open Kafka transactions to end", Validator: notNegative[time.Duration]})...),
		Action: operate(runVerify),
	})
}

func runVerify(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) (err error) {
	var bars phases
	config := verify.Config{Wait: cmd.Duration("wait"), Progress: bars.update}
	if config.Filter, err = chosenFilter(cmd); err != nil {
		return err
	}
	if _, config.KafkaOptions, err = kafkaOptions(cmd); err != nil {
		return err
	}
	r, err := verify.Run(ctx, pool, config)
	bars.done()
	if err != nil {
		return err
	}
	return verdict(report(cmd, r, func(p *terminal.Printer) { printVerified(p, r) }), !r.OK)
}

func printVerified(p *terminal.Printer, r verify.Report) {
	p.Linef("Compared %s on %s: %s lost, %s repeated, %s altered, %s reordered.", counted(r.Events, "event"), counted(int64(r.Topics), "topic"),
		terminal.Count(r.Lost), terminal.Count(r.Repeated), terminal.Count(r.Altered), terminal.Count(r.Reordered))
	if r.Events == 0 {
		p.Linef("No published event is both retained and chosen, so this proves nothing.")
	}
	printTallies(p, "Gone for a reason", tally{r.Compacted, "compacted"}, tally{r.Expired, "expired"}, tally{r.Restored, "restored by a replay"})
	printTallies(p, "Not in id order", tally{r.Overlapping, "whose transactions may have overlapped"})
	printSkipped(p, r.Skipped)
	printTallies(p, "Further records", tally{r.ReplayedRecords, "replayed"}, tally{r.OtherRecords, "of other producers or other events"})
	if r.Overtaken {
		p.Linef("Retention removed some events before they were compared.")
	}
	if r.OK {
		return
	}

	p.Linef("")
	p.Row("VERDICT", "ID", "TOPIC", "RECORD")
	shown := r.Examples[:min(len(r.Examples), 20)]
	for _, e := range shown {
		place := "none"
		if e.Verdict != verify.Lost {
			place = fmt.Sprintf("partition %d, offset %d", e.Partition, e.Offset)
		}
		p.Row(e.Verdict, e.ID, e.Topic, place)
	}
	if rest := r.Lost + r.Repeated + r.Altered + r.Reordered - int64(len(shown)); rest > 0 {
		p.Linef("and %s more", terminal.Count(rest))
	}
	if r.Lost > 0 {
		p.Linef("")
		p.Linef("Keep the events with \"relay pause --retention\", then send them again: relay replay --from-id %d --to-id %d", r.FirstLostID, r.LastLostID)
	}
	if r.Repeated > 0 && r.HistoryChanged {
		p.Linef("")
		p.Linef("History changed in this period, which repeats events. They keep their idempotency keys.")
	}
}

type tally struct {
	count int64
	what  string
}

// printTallies writes one line of those that are not zero, or nothing.
func printTallies(p *terminal.Printer, title string, tallies ...tally) {
	var parts []string
	for _, t := range tallies {
		if t.count > 0 {
			parts = append(parts, terminal.Count(t.count)+" "+t.what)
		}
	}
	if parts != nil {
		p.Linef("%s: %s.", title, strings.Join(parts, ", "))
	}
}

func printSkipped(p *terminal.Printer, s admin.Skipped) {
	printTallies(p, "Skipped", tally{s.Pending, "pending"}, tally{s.Parked, "parked"}, tally{s.Discarded, "discarded"}, tally{s.Erased, "erased"})
}
