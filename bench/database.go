package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// ownApplication marks the benchmark's connections, whose CPU is billed to no side.
const ownApplication = "bench"

// database is one side's database for one measurement.
type database struct {
	lab  *lab
	name string
	url  url.URL
}

// store is the way that a side keeps its events in Postgres.
type store struct {
	install func(context.Context, *database) error
	// insert is a statement that ends in a select list, and holds {topic}, {key} and {payload}.
	insert string
	// bulk, if set, replaces insert over the rows of some arrays.
	bulk string
	// binary says that the payload is bytea, not text.
	binary bool
}

func (s *store) statement(topic, key, payload string) string {
	return strings.NewReplacer("{topic}", topic, "{key}", key, "{payload}", payload).Replace(s.insert)
}

func (s *store) payloadType() string {
	if s.binary {
		return "bytea"
	}
	return "text"
}

// insertOne takes a topic, a key and a payload.
func (s *store) insertOne() string {
	return s.statement("$1::text", "$2::text", "$3::"+s.payloadType())
}

// insertMany takes a topic, and arrays of keys and payloads.
func (s *store) insertMany() string {
	return cmp.Or(s.bulk, s.statement("$1::text", "k", "p")+" FROM unnest($2::text[], $3::"+s.payloadType()+"[]) AS e (k, p)")
}

func script(statements string) func(context.Context, *database) error {
	return func(ctx context.Context, db *database) error { return db.exec(ctx, statements) }
}

func connect(ctx context.Context, databaseURL string, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	config.MaxConns = size
	config.ConnConfig.RuntimeParams["application_name"] = ownApplication
	return pgxpool.NewWithConfig(ctx, config)
}

func (l *lab) createDatabase(ctx context.Context, template string) (*database, error) {
	address, err := url.Parse(l.postgres)
	if err != nil {
		return nil, err
	}
	db := &database{lab: l, name: uniqueName(), url: *address}
	db.url.Path = "/" + db.name
	// FILE_COPY writes no WAL, and leaves the hint bits of the rows unset, as in a real backlog.
	if _, err := l.admin.Exec(ctx, "CREATE DATABASE "+db.name+" TEMPLATE "+template+" STRATEGY FILE_COPY"); err != nil {
		return nil, err
	}
	// The relay's tables use lz4, so every side's do.
	_, err = l.admin.Exec(ctx, "ALTER DATABASE "+db.name+" SET default_toast_compression = lz4")
	return db, err
}

// withDatabase lends use a new database, prepared by install.
func (l *lab) withDatabase(ctx context.Context, install func(context.Context, *database) error, use func(*database) error) error {
	db, err := l.createDatabase(ctx, "template0")
	if err != nil {
		return err
	}
	defer db.drop(ctx)
	if err := install(ctx, db); err != nil {
		return err
	}
	return use(db)
}

// withPool lends use a pool on a new database, prepared by install.
func (l *lab) withPool(ctx context.Context, install func(context.Context, *database) error, size int32, use func(*pgxpool.Pool) error) error {
	return l.withDatabase(ctx, install, func(db *database) error {
		pool, err := connect(ctx, db.url.String(), size)
		if err != nil {
			return err
		}
		defer pool.Close()
		return use(pool)
	})
}

func (db *database) drop(ctx context.Context) {
	cleanUp(ctx, "drop "+db.name, func(ctx context.Context) error {
		_, err := db.lab.admin.Exec(ctx, "DROP DATABASE "+db.name+" WITH (FORCE)")
		return err
	})
}

// urlFrom returns the URL by which a side at the site reaches the database.
func (db *database) urlFrom(at *site) string {
	address := db.url
	if at.postgresProxy != "" {
		address.Host = at.postgresProxy
	}
	return address.String()
}

func (db *database) exec(ctx context.Context, statements string, args ...any) error {
	pool, err := connect(ctx, db.url.String(), 1)
	if err != nil {
		return err
	}
	defer pool.Close()
	_, err = pool.Exec(ctx, statements, args...)
	return err
}

// loader commits real transactions through a side's own insert, with no round trips.
const loader = `SET synchronous_commit = off;
CREATE PROCEDURE pg_temp.load(topics text[], bodies text[], first int, total int, together int, loaders int)
LANGUAGE plpgsql AS $$
BEGIN
	FOR start IN first .. total - 1 BY together * loaders LOOP
		FOR n IN start .. least(start + together, total) - 1 LOOP
			%s;
		END LOOP;
		COMMIT;
	END LOOP;
END $$`

// load writes the events numbered 0 to total-1, spread over the topics.
func (db *database) load(ctx context.Context, s *store, topics []string, events shape, total int) error {
	payload := `'` + payloadOpening + `' || lpad(n::text, ` + fmt.Sprint(numberDigits) + `, '0') || bodies[n % cardinality(bodies) + 1]`
	if s.binary {
		payload = "convert_to(" + payload + ", 'UTF8')"
	}
	insert := s.statement("topics[n % cardinality(topics) + 1]", "'"+keyPrefix+"' || n", payload)
	if call, ok := strings.CutPrefix(insert, "SELECT"); ok {
		insert = "PERFORM" + call
	}
	bodies := payloadsOf(events.size).bodies
	const loaders = 2
	var group errgroup.Group
	for i := range loaders {
		group.Go(func() error {
			conn, err := pgx.Connect(ctx, db.url.String())
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			if _, err := conn.Exec(ctx, fmt.Sprintf(loader, insert)); err != nil {
				return err
			}
			_, err = conn.Exec(ctx, "CALL pg_temp.load($1, $2, $3, $4, $5, $6)",
				topics, bodies[:min(total, len(bodies))], i*events.together, total, events.together, loaders)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("load the backlog: %w", err)
	}
	return db.exec(ctx, "CHECKPOINT")
}
