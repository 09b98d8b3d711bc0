package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(pauseCommand(true, "pause", "Stop publishing, or only retention, until \"relay resume\"",
		"Writers go on, and their events wait. The pause is stored in the database, so it outlasts restarts\n"+
			"and failovers. The command returns once the leader has finished its last commit."))
	register(pauseCommand(false, "resume", "Undo \"relay pause\"",
		"Publishing and retention are paused and resumed separately."))
}

func pauseCommand(paused bool, name, usage, description string) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, Description: description,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "retention", Usage: name + " the removal of published events instead of publishing"},
			&cli.DurationFlag{Name: "wait", Value: time.Minute, Validator: notNegative[time.Duration],
				Usage: "wait this long for the leader to confirm; 0 does not wait"},
		},
		Action: operate(func(ctx context.Context, cmd *cli.Command, pool *pgxpool.Pool) (err error) {
			var s admin.StatusReport
			if cmd.Bool("retention") {
				s, err = admin.PauseRetention(ctx, pool, paused)
			} else {
				s, err = admin.Pause(ctx, pool, paused, cmd.Duration("wait"))
			}
			if err != nil {
				return err
			}
			return report(cmd, s, func(p *terminal.Printer) {
				words := map[bool]string{true: "paused", false: "on"}
				p.Linef("Publishing is %s. Retention is %s.", words[s.Paused], words[s.RetentionPaused])
				if s.Leader == "" {
					p.Linef("No relay is running; this holds for the next one.")
				}
			})
		}),
	}
}
