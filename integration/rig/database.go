package rig

import (
	"context"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/migrations"
)

var sharedPostgres = sync.OnceValues(func() (string, error) {
	if address := os.Getenv(servers.EnvDatabaseURL); address != "" {
		return address, nil
	}
	pg, err := servers.StartPostgres(context.Background(), servers.PostgresOptions{})
	if err != nil {
		return "", err
	}
	return pg.URL("postgres"), nil
})

// Database is a connection pool to one database.
type Database struct {
	// Name is the database's name.
	Name string
	// URL reaches it as the user that Pool has.
	URL string
	// Pool opens up to 40 connections, as they are needed.
	Pool *pgxpool.Pool

	t      testing.TB
	parsed url.URL
}

// NewDatabase creates an empty database on the shared Postgres.
func NewDatabase(t testing.TB) *Database {
	t.Helper()
	adminURL, err := sharedPostgres()
	require.NoError(t, err)
	name := Name("test")
	// Not DatabaseOn's business: a private cluster may be gone by the cleanup.
	t.Cleanup(func() {
		if err := execOnce(t, adminURL, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"); err != nil {
			t.Logf("drop database %s: %v", name, err)
		}
	})
	return createDatabase(t, adminURL, name)
}

// NewOutbox creates a migrated database on the shared Postgres.
func NewOutbox(t testing.TB) *Database {
	t.Helper()
	return NewDatabase(t).Migrate()
}

// DatabaseOn creates an empty database on the private cluster that adminURL reaches.
func DatabaseOn(t testing.TB, adminURL string) *Database {
	t.Helper()
	return createDatabase(t, adminURL, Name("test"))
}

func createDatabase(t testing.TB, adminURL, name string) *Database {
	t.Helper()
	require.NoError(t, execOnce(t, adminURL, "CREATE DATABASE "+name))
	address, err := url.Parse(adminURL)
	require.NoError(t, err)
	address.Path = "/" + name
	return Connect(t, address.String())
}

func execOnce(t testing.TB, address, sql string) error {
	ctx, cancel := patient(t)
	defer cancel()
	conn, err := pgx.Connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

// Connect opens a database that exists.
func Connect(t testing.TB, address string) *Database {
	t.Helper()
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	config, err := pgxpool.ParseConfig(address)
	require.NoError(t, err)
	config.MaxConns, config.MaxConnIdleTime, config.HealthCheckPeriod = 40, 5*time.Second, 5*time.Second
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	// Close waits for every connection, and a failed test may still hold one.
	t.Cleanup(func() { go pool.Close() })
	return &Database{Name: config.ConnConfig.Database, URL: address, Pool: pool, t: t, parsed: *parsed}
}

// Migrate installs the outbox, and returns db.
func (db *Database) Migrate() *Database {
	db.t.Helper()
	require.NoError(db.t, migrations.Outbox.Up(db.t.Context(), db.Pool))
	return db
}

// Exec runs a statement, or several if there are no args.
func (db *Database) Exec(sql string, args ...any) {
	db.t.Helper()
	ctx, cancel := patient(db.t)
	defer cancel()
	_, err := db.Pool.Exec(ctx, sql, args...)
	require.NoError(db.t, err, sql)
}

// Int returns the one integer that a query selects.
func (db *Database) Int(sql string, args ...any) int {
	db.t.Helper()
	return Value[int](db, sql, args...)
}

// Value returns the one value that a query selects.
func Value[T any](db *Database, sql string, args ...any) (value T) {
	db.t.Helper()
	ctx, cancel := patient(db.t)
	defer cancel()
	require.NoError(db.t, db.Pool.QueryRow(ctx, sql, args...).Scan(&value), sql)
	return value
}

// Await waits until condition, an SQL expression or a query for one boolean, is true.
func (db *Database) Await(what, condition string, args ...any) {
	db.t.Helper()
	Eventually(db.t, what, func() bool { return Value[bool](db, "SELECT ("+condition+") IS TRUE", args...) })
}

// AwaitMirror waits until the database has no event queued: each is published, parked or scheduled.
func (db *Database) AwaitMirror() {
	db.t.Helper()
	db.Await("the database to record all events as published", "NOT EXISTS (SELECT FROM outbox.pending WHERE state = 'queued')")
}

// Begin starts a transaction, which is rolled back if it outlasts the test.
func (db *Database) Begin() pgx.Tx {
	db.t.Helper()
	tx, err := db.Pool.Begin(db.t.Context())
	require.NoError(db.t, err)
	db.t.Cleanup(func() {
		ctx, cancel := patient(db.t)
		defer cancel()
		_ = tx.Rollback(ctx) // most have ended
	})
	return tx
}

// Addr returns the server's host and port.
func (db *Database) Addr() string { return db.parsed.Host }

// Via returns the database's URL at another host and port, such as a proxy's.
func (db *Database) Via(addr string) string {
	address := db.parsed
	address.Host = addr
	return address.String()
}

// As returns the database's URL for another user, without a password.
func (db *Database) As(user string) string {
	address := db.parsed
	address.User = url.User(user)
	return address.String()
}

// NewRole creates a role that can log in and has no privileges.
func (db *Database) NewRole() string {
	db.t.Helper()
	role := Name("role")
	db.Exec("CREATE ROLE " + role + " LOGIN")
	db.t.Cleanup(func() {
		if err := execOnce(db.t, db.URL, "DROP OWNED BY "+role+" CASCADE; DROP ROLE "+role); err != nil {
			db.t.Logf("drop role %s: %v", role, err)
		}
	})
	return role
}
