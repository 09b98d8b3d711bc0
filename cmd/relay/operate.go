package main

import (
	"context"
	"encoding/base64"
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
		var verdict error
		for i, db := range all {
			if i > 0 && !cmd.Bool("json") {
				fmt.Println()
			}
			switch err := explainToOperator(action(ctx, cmd, db)); {
			case errors.As(err, new(usageError)):
				return err
			case errors.Is(err, errReported):
				verdict = err
			case err != nil:
				failures = append(failures, fmt.Errorf("%s: %w", db.Name, err))
			}
		}
		if failures != nil {
			return errors.Join(failures...)
		}
		return verdict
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
		return fmt.Errorf("%s; connect as an operator, or have the schema's owner run SELECT outbox.grant_access('ROLE', 'operator')", refusal.Message)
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

func topicFlag(name, usage string, required bool) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Usage: usage, Required: required, OnlyOnce: true, Config: cli.StringConfig{TrimSpace: true},
		Validator: func(topic string) error {
			if topic == "" {
				return errors.New("the topic is empty")
			}
			return nil
		}}
}

func topicsFlag(usage string) *cli.StringSliceFlag {
	return &cli.StringSliceFlag{Name: "topic", Usage: usage, Config: cli.StringConfig{TrimSpace: true}}
}

// chosenTopics reads topicsFlag. Nil means all, so a list that is set but empty is refused.
func chosenTopics(cmd *cli.Command) (topics []string, err error) {
	for _, topic := range cmd.StringSlice("topic") {
		if topic != "" {
			topics = append(topics, topic)
		}
	}
	if topics == nil && cmd.IsSet("topic") {
		return nil, usagef("--topic names no topic")
	}
	return topics, nil
}

func keyFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "key", Usage: "the record `KEY`, as text; that is how integer and uuid keys are stored", OnlyOnce: true},
		&cli.StringFlag{Name: "key-base64", Usage: "a binary record key, in `BASE64`", OnlyOnce: true},
	}
}

// chosenKey reads keyFlags. It returns nil if neither is set.
func chosenKey(cmd *cli.Command) ([]byte, error) {
	switch {
	case cmd.IsSet("key") && cmd.IsSet("key-base64"):
		return nil, usagef("give --key or --key-base64, not both")
	case cmd.IsSet("key"):
		return []byte(cmd.String("key")), nil
	case cmd.IsSet("key-base64"):
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(cmd.String("key-base64")))
		if err != nil {
			return nil, usagef("--key-base64: %w", err)
		}
		return key, nil
	}
	return nil, nil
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
