package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(&cli.Command{
		Name:  "erase",
		Usage: "Remove the data of one topic and key from all that the outbox keeps",
		Description: "Blanks the topic, key, payload and headers of the retained events, and forgets their idempotency keys.\n" +
			"The relay's position is not disturbed. It refuses while the key has unpublished events.\n" +
			"Kafka's copies stay: on a compacted topic, enqueue a tombstone first.\n\n" +
			"   relay erase --topic customers --key 4711",
		Flags: slices.Concat([]cli.Flag{topicFlag("topic", "the `TOPIC` of the events", true)}, keyFlags(), []cli.Flag{
			&cli.BoolFlag{Name: "unpublished", Usage: "also drop the key's queued, parked and scheduled events; the rest of their transactions is still published"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only count"},
		}),
		Action: operate(erase),
	})
}

func erase(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	key, err := chosenKey(cmd)
	if key == nil {
		return cmp.Or(err, usagef("give the key with --key or --key-base64"))
	}
	erasure := admin.Erasure{Topic: cmd.String("topic"), Key: key, Unpublished: cmd.Bool("unpublished"), DryRun: cmd.Bool("dry-run")}
	var bars phases
	r, err := admin.Erase(ctx, pool, erasure, bars.update)
	bars.done()
	if err != nil {
		return err
	}
	err = report(cmd, r, func(p *terminal.Printer) {
		if r.Refused {
			p.Linef("Nothing was erased: the key has unpublished events (%d queued, %d parked, %d scheduled).", r.Queued, r.Parked, r.Scheduled)
			p.Linef("Let the relay publish them, or drop them too with --unpublished.")
			return
		}
		verb := "Erased"
		if r.DryRun {
			verb = "Would erase"
		}
		p.Linef("%s %s: %d published or discarded, %d queued, %d parked, %d scheduled.", verb,
			counted(r.Finished+r.Queued+r.Parked+r.Scheduled, "event"), r.Finished, r.Queued, r.Parked, r.Scheduled)
	})
	return verdict(err, r.Refused)
}
