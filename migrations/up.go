package migrations

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// Version returns the version of the installed schema, whichever tool
// installed it, or 0 if there is none.
func (s Set) Version(ctx context.Context, pool *pgxpool.Pool) (int, error) {
	if err := s.validate(); err != nil {
		return 0, err
	}
	function := string(s) + ".schema_version()"
	var installed bool
	err := pool.QueryRow(ctx, "SELECT to_regprocedure($1) IS NOT NULL", pgx.QueryExecModeExec, function).Scan(&installed)
	var version int
	if err == nil && installed {
		err = pool.QueryRow(ctx, "SELECT "+function, pgx.QueryExecModeExec).Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of the %s schema: %w", s, err)
	}
	return version, nil
}

// Up applies the migrations that the database lacks, each in a transaction.
// Many processes may call it at once, directly or through a pooler. It opens
// two connections of its own, with pool's configuration and hooks.
//
// If the schema is at [Set.Latest] or newer, Up changes nothing, and needs no
// rights beyond those of a writer.
func (s Set) Up(ctx context.Context, pool *pgxpool.Pool) error {
	if version, err := s.Version(ctx, pool); err != nil || version >= s.Latest() {
		return err
	}
	if err := s.up(ctx, pool.Config()); err != nil {
		return fmt.Errorf("migrate the %s schema: %w", s, err)
	}
	return nil
}

func (s Set) up(ctx context.Context, config *pgxpool.Config) error {
	// Named prepared statements do not survive a pooler.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.MaxConns, config.MinConns, config.MinIdleConns = 2, 0, 0
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()

	lock, err := s.lock(ctx, pool)
	if err != nil {
		return err
	}
	defer lock.Rollback(ctx) //nolint:errcheck // a failure closes the connection, which frees the lock too

	version, err := s.Version(ctx, pool)
	if err != nil || version >= s.Latest() {
		return err
	}
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	store, err := database.NewStore(database.DialectPostgres, string(s)+".migrations")
	if err != nil {
		return err
	}
	if err := s.recordApplied(ctx, db, store, version); err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, s.FS(),
		goose.WithTableName(store.Tablename()), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// lock returns a transaction that holds the set's lock. Unlike a session's
// lock it works through a pooler, and unlike a leased row it ends with its
// process. It polls, because waiters that kept their transactions open could
// use up the pooler's connections, and the holder needs a second one.
func (s Set) lock(ctx context.Context, pool *pgxpool.Pool) (pgx.Tx, error) {
	for {
		tx, err := pool.BeginTx(ctx, pgx.TxOptions{
			BeginQuery: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0",
		})
		if err != nil {
			return nil, err
		}
		var locked bool
		err = tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))", "outbox-relay migrates "+string(s)).Scan(&locked)
		if locked {
			return tx, nil
		}
		_ = tx.Rollback(ctx) // a failure closes the connection
		if err != nil {
			return nil, err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for another migration: %w", ctx.Err())
		}
	}
}

// recordApplied makes goose's table say what the schema says. Another tool,
// or a schema-only dump, leaves the table missing, empty or behind.
func (s Set) recordApplied(ctx context.Context, db *sql.DB, store database.Store, version int) error {
	if _, err := db.ExecContext(ctx, "CREATE SCHEMA IF NOT EXISTS "+string(s)); err != nil {
		return err
	}
	table := store.Tablename()
	var exists bool
	if err := db.QueryRowContext(ctx, "SELECT to_regclass($1) IS NOT NULL", table).Scan(&exists); err != nil {
		return err
	}
	if !exists {
		if err := store.CreateVersionTable(ctx, db); err != nil {
			return err
		}
	}
	_, err := db.ExecContext(ctx, fmt.Sprintf(`
		WITH untrue AS (DELETE FROM %[1]s WHERE version_id > $1::integer)
		INSERT INTO %[1]s (version_id, is_applied)
		SELECT v, true FROM generate_series(0, $1::integer) AS v WHERE v NOT IN (SELECT version_id FROM %[1]s) ORDER BY v`, table), version)
	return err
}
