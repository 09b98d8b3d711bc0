package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/adopt"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	text := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, OnlyOnce: true, Config: cli.StringConfig{TrimSpace: true}}
	}
	register(&cli.Command{
		Name:      "adopt",
		Usage:     "Publish the inserts into a Debezium outbox table, in Debezium's shape",
		ArgsUsage: "TABLE",
		Description: "In one transaction, locks the table, adds a trigger and takes the table out of Debezium's publication,\n" +
			"so that each row goes one way only. Run it again to change the options. docs/debezium.md has the whole cutover.",
		Flags: []cli.Flag{
			text("id-column", "the `COLUMN` for the header id (default: id)"),
			text("key-column", "the `COLUMN` for the key (default: aggregateid)"),
			text("payload-column", "the `COLUMN` for the value (default: payload)"),
			text("route-column", "the `COLUMN` that stands for {} in --topic (default: aggregatetype)"),
			text("topic", "the `PATTERN` of the topic (default: outbox.event.{})"),
			&cli.StringSliceFlag{Name: "header-columns", Usage: "further headers, each `COLUMN[:HEADER]`"},
			text("partition-column", "a `COLUMN` that holds the partition"),
			text("trace-column", "a `COLUMN` like tracingspancontext, for the W3C trace headers"),
			&cli.BoolFlag{Name: "tombstone-on-empty", Usage: "send a blank payload as a tombstone"},
			&cli.BoolFlag{Name: "json-key", Usage: "quote the key, as JsonConverter without schemas does"},
			&cli.BoolFlag{Name: "json-payload", Usage: "quote the payload, as JsonConverter without schemas does"},
			text("publication", "the `NAME` of Debezium's publication (default: dbz_publication)"),
			&cli.BoolFlag{Name: "no-publication", Usage: "leave every publication as it is"},
			&cli.BoolFlag{Name: "mute-publication", Usage: "stop a publication of all tables from publishing any inserts"},
			&cli.BoolFlag{Name: "undo", Usage: "hand the table back to the publication"},
			&cli.BoolFlag{Name: "print", Usage: "print the SQL and change nothing"},
		},
		Action: adoptTable,
	})
}

func adoptTable(ctx context.Context, cmd *cli.Command) error {
	table := strings.TrimSpace(cmd.Args().First())
	if table == "" || cmd.NArg() > 1 {
		return usagef("name one table, as in \"relay adopt public.outbox\"")
	}
	call, err := adoptionCall(cmd, table)
	if err != nil {
		return err
	}
	if cmd.Bool("print") {
		return printSQL(cmd, call.String()+"\n")
	}
	logger, err := newLogger(cmd)
	if err != nil {
		return err
	}
	pool, err := openPool(ctx, cmd)
	if err != nil {
		return err
	}
	defer pool.Close()
	publication, err := call.Run(ctx, pool, func() { logger.Info("waiting for transactions that use the table") })
	if err != nil {
		return fmt.Errorf("adopt %s: %w", table, err)
	}
	adopted := !cmd.Bool("undo")
	return report(cmd, map[string]any{"table": table, "adopted": adopted, "publication": publication}, func(p *terminal.Printer) {
		switch {
		case adopted && publication != "":
			p.Linef("Inserts into %s now go through the relay, and no longer through the publication %s.", table, publication)
		case adopted:
			p.Linef("Inserts into %s now go through the relay.", table)
		case publication != "":
			p.Linef("Inserts into %s now go through the publication %s, and no longer through the relay.", table, publication)
		default:
			p.Linef("Inserts into %s no longer go through the relay.", table)
		}
	})
}

// adoptionCall passes each flag that is set as the argument of the same name.
func adoptionCall(cmd *cli.Command, table string) (*adopt.Call, error) {
	call := adopt.Adopt(table)
	if cmd.Bool("undo") {
		call = adopt.Undo(table)
	}
	if cmd.Bool("no-publication") {
		if cmd.String("publication") != "" || cmd.Bool("mute-publication") {
			return nil, usagef("--no-publication does not go with --publication or --mute-publication")
		}
		call.Set("publication", "")
	}
	for _, flag := range cmd.Flags {
		name := flag.Names()[0]
		if !cmd.IsSet(name) || slices.Contains([]string{"undo", "print", "no-publication"}, name) {
			continue
		}
		if cmd.Bool("undo") && name != "publication" {
			return nil, usagef("--undo does not go with --%s", name)
		}
		argument := strings.ReplaceAll(name, "-", "_")
		switch value := cmd.Value(name).(type) {
		case bool:
			if value {
				call.Enable(argument)
			}
		case []string:
			if value = slices.DeleteFunc(value, func(s string) bool { return strings.TrimSpace(s) == "" }); len(value) > 0 {
				call.SetList(argument, value)
			}
		case string:
			if name == "topic" {
				value = strings.ReplaceAll(value, "${routedByValue}", "{}")
				if strings.TrimRight(value, "._-") != value && !strings.Contains(value, "{}") {
					return nil, usagef("--topic %q looks as if the shell ate ${routedByValue}; write {} in its place", value)
				}
			}
			if value == "" {
				return nil, usagef("--%s is empty", name)
			}
			call.Set(argument, value)
		}
	}
	return call, nil
}
