package main

import (
	"context"
	"errors"
	"fmt"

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
		Action:      migrate,
	})
}

func migrate(ctx context.Context, cmd *cli.Command) error {
	all, err := databases(cmd)
	if err != nil {
		return err
	}
	migrated := []string{}
	var failures error
	for _, db := range all {
		if err := migrateDatabase(ctx, db); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", db.Name, err))
			continue
		}
		migrated = append(migrated, db.Name)
	}
	return errors.Join(failures, report(cmd, map[string]any{"migrated": migrated}, func(p *terminal.Printer) {
		for _, name := range migrated {
			p.Linef("%s: the outbox schema is up to date", name)
		}
	}))
}

func migrateDatabase(ctx context.Context, db connect.Database) error {
	pool, err := reach(ctx, db)
	if err != nil {
		return err
	}
	defer pool.Close()
	return migrations.Outbox.Up(ctx, pool)
}
