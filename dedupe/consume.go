package dedupe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	schemaVersion = 1
	pruneRows     = 1000
	prunePause    = 5 * time.Millisecond
)

// Handler applies one record's effects through tx, which it must neither
// commit, roll back nor keep. Handlers of different partitions run at once.
type Handler func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error

// Consume joins the group and calls handle for each record that the group has
// not yet handled, in order within each partition. The handler's writes, the
// record's claim and the offset commit together. The database needs the inbox
// migrations.
//
// A record whose handler fails or panics is retried for ever, and holds up only
// its own partition, unless the error is [Permanent]. Outages of either server
// are ridden out.
//
// Consume returns nil once ctx has ended and the member has left. It returns an
// error only for what needs a person: a wrong set-up, [ErrTopicRecreated] or
// [ErrOffsetOutOfRange].
func Consume(ctx context.Context, pool *pgxpool.Pool, cfg Config, handle Handler) error {
	cfg, err := cfg.resolved()
	if err != nil {
		return err
	}
	if pool == nil || handle == nil {
		return errors.New("dedupe: Consume needs a pool and a handler")
	}
	c := &consumer{
		member: &member{Config: cfg},
		pool:   pool,
		handle: handle,
		slots:  make(chan struct{}, max(1, pool.Config().MaxConns-1)),
	}
	return c.serve(ctx, func(ctx context.Context) error {
		if err := c.retry(ctx, "cannot use the database", c.checkSchema); err != nil {
			return err
		}
		return c.runSession(ctx)
	})
}

type consumer struct {
	*member
	pool   *pgxpool.Pool
	handle Handler
	// slots leaves one connection free of batches, for taking over a partition
	// whose frozen owner holds the locks that those batches wait for.
	slots chan struct{}
}

func (c *consumer) checkSchema(ctx context.Context) error {
	var version int
	if err := c.pool.QueryRow(ctx, `SELECT inbox.schema_version()`).Scan(&version); err != nil {
		return explainSetUp(err)
	}
	if version < schemaVersion {
		return fatalError{fmt.Errorf("the inbox schema is at version %d and needs %d; run migrations.Inbox.Up", version, schemaVersion)}
	}
	return nil
}

// explainSetUp adds the remedy to errors that waiting cannot cure.
func explainSetUp(err error) error {
	switch {
	case hasSQLState(err, "3F000", "42883", "42P01"):
		return fatalError{fmt.Errorf("the inbox is not installed in this database; run migrations.Inbox.Up: %w", err)}
	case hasSQLState(err, "42501"):
		return fatalError{fmt.Errorf("this role may not use the inbox; its owner must run SELECT inbox.grant_access('<role>'): %w", err)}
	case hasSQLState(err, "28000", "28P01", "3D000"):
		return fatalError{fmt.Errorf("check the database URL: %w", err)}
	}
	return err
}

// prunePeriod is how often idle partitions record their progress, and how
// often claims are pruned.
func (c *consumer) prunePeriod() time.Duration { return min(c.Window/4, time.Minute) }

// prune deletes expired claims in steps, each a short transaction of its own.
func (c *consumer) prune(ctx context.Context) {
	for sleep(ctx, c.prunePeriod()) {
		for _, topic := range c.Topics {
			for pruned := pruneRows; pruned == pruneRows && sleep(ctx, prunePause); {
				_ = c.retry(ctx, "cannot prune the inbox", func(ctx context.Context) error { // Fails only when ctx ends.
					return c.pool.QueryRow(ctx, `SELECT inbox.prune($1, $2, $3::bigint * interval '1 millisecond', $4)`,
						c.Group, topic, c.Window.Milliseconds(), pruneRows).Scan(&pruned)
				})
			}
		}
	}
}
