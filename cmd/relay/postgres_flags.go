package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
)

func databaseFlags() []cli.Flag {
	return []cli.Flag{
		textFlag("database-url", "the Postgres `URL`, or several separated by commas, spaces or lines"),
		fileFlag("database-url-file", "a `FILE` of Postgres URLs, one a line"),
		textFlag("database-password", "the `PASSWORD` for URLs that hold none"),
		fileFlag("database-password-file", "a `FILE` that holds the password, read for each new connection"),
		textFlag("database", "of several databases, the `NAME` of the one to act on"),
	}
}

// databases returns each database that the flags name. It connects to none.
func databases(cmd *cli.Command) ([]connect.Database, error) {
	all, err := connect.Postgres{URLs: secret(cmd, "database-url"), Password: secret(cmd, "database-password")}.Databases()
	if err != nil {
		return nil, usageError{err}
	}
	chosen := cmd.String("database")
	if chosen == "" {
		return all, nil
	}
	for _, db := range all {
		if db.Name == chosen {
			return []connect.Database{db}, nil
		}
	}
	return nil, usagef("--database %q is none of those configured: %s", chosen, databaseNames(all))
}

func databaseNames(all []connect.Database) string {
	names := make([]string, len(all))
	for i, db := range all {
		names[i] = db.Name
	}
	return strings.Join(names, ", ")
}

// openPool connects to the one database that a command acts on. The caller closes the pool.
func openPool(ctx context.Context, cmd *cli.Command) (*pgxpool.Pool, error) {
	all, err := databases(cmd)
	if err != nil {
		return nil, err
	}
	if len(all) > 1 {
		return nil, usagef("%d databases are configured; choose one with --database: %s", len(all), databaseNames(all))
	}
	return reach(ctx, all[0])
}

// reach opens a pool and proves that the database answers.
func reach(ctx context.Context, db connect.Database) (*pgxpool.Pool, error) {
	pool, err := db.Open(ctx)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("cannot reach Postgres; check RELAY_DATABASE_URL: %w", err)
	}
	return pool, nil
}
