package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

// operate makes an action of one that works on the outbox of a single database.
func operate(action func(context.Context, *cli.Command, *pgxpool.Pool) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		pool, err := openPool(ctx, cmd)
		if err != nil {
			return err
		}
		defer pool.Close()
		return explainToOperator(action(ctx, cmd, pool))
	}
}

// survey makes an action that reports on each database in turn. One that fails does not stop the rest.
func survey(action func(context.Context, *cli.Command, connect.Database) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		all, err := databases(cmd)
		if err != nil {
			return err
		}
		var failures []error
		var reported error
		for i, db := range all {
			if i > 0 && !cmd.Bool("json") {
				fmt.Println()
			}
			switch err := explainToOperator(action(ctx, cmd, db)); {
			case errors.As(err, new(usageError)):
				return err
			case errors.Is(err, errReported):
				reported = err
			case err != nil:
				failures = append(failures, fmt.Errorf("%s: %w", db.Name, err))
			}
		}
		if failures != nil {
			return errors.Join(failures...)
		}
		return reported
	}
}

// explainToOperator turns a refusal by Postgres into its cause and remedy.
func explainToOperator(err error) error {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || errors.As(err, new(*pgconn.ConnectError)) {
		return err
	}
	switch refusal.Code {
	case "42501": // insufficient_privilege
		return fmt.Errorf("%s; connect as an operator, or have the schema's owner run SELECT outbox.grant_access('ROLE', 'operator'); 'relay' is enough to look", refusal.Message)
	case "3F000", "42P01", "42883": // no such schema, table or function
		return fmt.Errorf("%s; run \"relay migrate\"", refusal.Message)
	case "25006": // read_only_sql_transaction
		return fmt.Errorf("%s; point RELAY_DATABASE_URL at the primary", refusal.Message)
	case "22023": // invalid_parameter_value
		return usagef("%s. %s", strings.TrimPrefix(refusal.Message, "outbox.enqueue: "), refusal.Hint)
	}
	if refusal.Hint != "" {
		return fmt.Errorf("%s. %s", refusal.Message, refusal.Hint)
	}
	return errors.New(refusal.Message)
}

func notNegative[T int | int32 | int64 | time.Duration](value T) error {
	if value < 0 {
		return errors.New("it is negative")
	}
	return nil
}

// counted writes 1 event or 1,234 events.
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return terminal.Count(n) + " " + noun
}

func age(d time.Duration) time.Duration {
	if d < time.Minute {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Second)
}

func moment(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// verdict ends a command that has printed its report, with the error of printing it.
func verdict(printing error, faultFound bool) error {
	if printing == nil && faultFound {
		return errReported
	}
	return printing
}

// phases shows a progress bar for each phase of long work, one after the other.
type phases struct {
	name string
	bar  *terminal.Progress
}

func (p *phases) update(phase string, done, total int64) {
	if phase != p.name {
		p.done()
		p.name, p.bar = phase, terminal.NewProgress(phase)
	}
	p.bar.Update(done, total)
}

func (p *phases) done() {
	if p.bar != nil {
		p.bar.Done()
	}
}
