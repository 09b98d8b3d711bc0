// Package migrations installs and upgrades what Outbox Relay keeps in Postgres.
//
// The files are ordinary goose migrations. Each set has its own schema,
// version table and lock, so it does not disturb an application that uses
// goose too.
package migrations

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

//go:embed */*.sql
var files embed.FS

// A Set is the migrations of one schema.
type Set string

const (
	// Outbox belongs in the database of a service that writes events.
	Outbox Set = "outbox"
	// Inbox belongs in the database of a service that consumes them with package dedupe.
	Inbox Set = "inbox"
)

// FS returns the set's goose files.
func (s Set) FS() fs.FS {
	sub, _ := fs.Sub(files, string(s)) // fails only for a name that is no path
	return sub
}

// Up applies the migrations that the database lacks. Many processes may call it at once.
func (s Set) Up(ctx context.Context, pool *pgxpool.Pool) error {
	// Named prepared statements and session locks do not survive a pooler.
	config := pool.Config().ConnConfig
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	db := stdlib.OpenDB(*config)
	defer db.Close()

	if _, err := db.ExecContext(ctx, "CREATE SCHEMA IF NOT EXISTS "+pgx.Identifier{string(s)}.Sanitize()); err != nil {
		return fmt.Errorf("create schema %s: %w", s, err)
	}
	locker, err := lock.NewPostgresTableLocker(
		lock.WithTableName(string(s)+".migration_lock"), lock.WithTableLockTimeout(time.Second, 300))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, s.FS(),
		goose.WithTableName(string(s)+".migrations"), goose.WithLocker(locker), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate %s: %w", s, err)
	}
	return nil
}
