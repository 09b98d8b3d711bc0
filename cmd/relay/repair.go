package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(&cli.Command{
		Name:        "repair",
		Usage:       "Carry out the remedy that a stopped relay names",
		Description: "A relay stops when going on could lose or repeat events. Its last message, and \"relay status\", say which to run.",
		Commands: []*cli.Command{{
			Name:  "checkpoint",
			Usage: "Go on from the position that the database recorded, without Kafka's checkpoint",
			Description: "For a deleted checkpoint topic, a move to another Kafka cluster, or a new RELAY_NAME. First make sure\n" +
				"that RELAY_BROKERS is the cluster that you mean. Events published after the recorded position, normally\n" +
				"at most a second's worth, are published again with their original idempotency keys.\n" +
				"It refuses unless the last relay has stopped over a fault.",
			Action: operate(repairCheckpoint),
		}, {
			Name:  "ids",
			Usage: "Renumber events whose ids came from a sequence that was set back",
			Description: "Such events look published although they are not. They, and the events written after them, get new ids\n" +
				"in the same order. Writers wait while it runs. If there are no such events, nothing changes.",
			Action: operate(repairIDs),
		}},
	})
}

func repairCheckpoint(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	lastID, err := admin.RepairCheckpoint(ctx, pool)
	if err != nil {
		return err
	}
	return report(cmd, map[string]int64{"last_relayed_id": lastID}, func(p *terminal.Printer) {
		p.Linef("The next relay goes on after id %d, with a new checkpoint. Start it with \"relay run\".", lastID)
	})
}

func repairIDs(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) error {
	moved, err := admin.RepairIDs(ctx, pool)
	if err != nil {
		return err
	}
	return report(cmd, map[string]int64{"renumbered": moved}, func(p *terminal.Printer) {
		p.Linef("Renumbered %s.", counted(moved, "event"))
	})
}
