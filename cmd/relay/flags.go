package main

import (
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
)

// env names a flag's variable: "database-url" is RELAY_DATABASE_URL.
func env(flag string) cli.ValueSourceChain {
	return cli.EnvVars("RELAY_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

func textFlag(name, usage string) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Usage: usage, Sources: env(name), OnlyOnce: true, Config: cli.StringConfig{TrimSpace: true}}
}

func fileFlag(name, usage string) *cli.StringFlag {
	flag := textFlag(name, usage)
	flag.TakesFile = true
	return flag
}

// secret reads the flag name and its twin, name-file.
func secret(cmd *cli.Command, name string) connect.Secret {
	return connect.Secret{Setting: "--" + name, Value: cmd.String(name), File: cmd.String(name + "-file")}
}

func globalFlags() []cli.Flag {
	return slices.Concat(databaseFlags(), []cli.Flag{
		&cli.BoolFlag{Name: "json", Usage: "print reports and logs as JSON", Sources: env("json")},
		textFlag("log-level", "the lowest `LEVEL` to log: debug, info (the default), warn or error"),
	})
}

// newLogger returns the logger that --log-level and --json ask for. It writes to standard error.
func newLogger(cmd *cli.Command) (*slog.Logger, error) {
	var level slog.Level
	if name := strings.ToLower(cmd.String("log-level")); name == "warning" {
		level = slog.LevelWarn
	} else if name != "" && level.UnmarshalText([]byte(name)) != nil {
		return nil, usagef("--log-level must be debug, info, warn or error, not %q", name)
	}
	options := &slog.HandlerOptions{Level: level}
	if cmd.Bool("json") {
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
}
