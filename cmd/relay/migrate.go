package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
	"github.com/outboxrelay/outbox-relay/migrations"
)

func init() {
	register(&cli.Command{
		Name:        "migrate",
		Usage:       "Install or upgrade the outbox schema",
		Description: "Applies the migrations that each database lacks. It is safe to repeat, and to run from many places at once.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "inbox", Usage: "the consumer's inbox schema instead"},
			&cli.BoolFlag{Name: "print", Usage: "print plain SQL for another migration tool; needs no database"},
			&cli.IntFlag{Name: "from", Usage: "with --print, the `VERSION` to upgrade from", Config: cli.IntegerConfig{Base: 10}},
		},
		Action: migrate,
	})
}

type migration struct {
	Database string         `json:"database"`
	Schema   migrations.Set `json:"schema"`
	From     int            `json:"from"`
	Version  int            `json:"version"`
}

func migrate(ctx context.Context, cmd *cli.Command) error {
	set := migrations.Outbox
	if cmd.Bool("inbox") {
		set = migrations.Inbox
	}
	if cmd.Bool("print") {
		script, err := set.Script(cmd.Int("from"))
		if err != nil {
			return usagef("--from: %w", err)
		}
		return printSQL(cmd, script)
	}
	if cmd.IsSet("from") {
		return usagef("--from goes with --print; without it, the database's own version counts")
	}
	all, err := databases(cmd)
	if err != nil {
		return err
	}
	migrated := []migration{}
	var failures error
	for _, db := range all {
		from, err := migrateDatabase(ctx, set, db)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", db.Name, err))
			continue
		}
		migrated = append(migrated, migration{db.Name, set, from, max(from, set.Latest())})
	}
	return errors.Join(failures, report(cmd, map[string]any{"migrated": migrated}, func(p *terminal.Printer) {
		for _, m := range migrated {
			p.Linef("%s: the %s schema is up to date, at version %d (was %d)", m.Database, m.Schema, m.Version, m.From)
		}
	}))
}

func migrateDatabase(ctx context.Context, set migrations.Set, db connect.Database) (from int, err error) {
	pool, err := reach(ctx, db)
	if err != nil {
		return 0, err
	}
	defer pool.Close()
	if from, err = set.Version(ctx, pool); err != nil {
		return 0, err
	}
	return from, set.Up(ctx, pool)
}

// printSQL writes SQL as it is, for a file or a pipe.
func printSQL(cmd *cli.Command, sql string) error {
	if cmd.Bool("json") {
		return terminal.WriteJSON(os.Stdout, map[string]string{"sql": sql})
	}
	_, err := fmt.Print(sql)
	return err
}
