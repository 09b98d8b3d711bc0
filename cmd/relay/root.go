package main

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

var (
	commands     []*cli.Command
	repeatedFlag = regexp.MustCompile(`for flag -+([\w-]+): can't duplicate this flag$`)
)

// register adds a command. Each command's file calls it from init.
func register(cmd *cli.Command) { commands = append(commands, cmd) }

func rootCommand() *cli.Command {
	slices.SortFunc(commands, func(a, b *cli.Command) int { return strings.Compare(a.Name, b.Name) })
	for _, cmd := range commands {
		prepare(cmd, cmd.Name)
	}
	return &cli.Command{
		Name:  "relay",
		Usage: "publish a Postgres outbox to Kafka: whole transactions, in order, exactly once",
		Description: "Set RELAY_DATABASE_URL and RELAY_BROKERS, then run \"relay migrate\" and \"relay run\".\n" +
			"The exit status is 0 for well, 1 for a fault found or met, and 2 for a mistake in usage.",
		Version:               buildVersion(),
		Flags:                 globalFlags(),
		Commands:              commands,
		Action:                needSubcommand,
		EnableShellCompletion: true,
		ConfigureShellCompletionCommand: func(cmd *cli.Command) {
			cmd.Hidden = false
			cmd.Usage = "Print the completion script for bash, zsh, fish or pwsh"
		},
		OnUsageError: func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
			// The value may be a secret.
			if repeated := repeatedFlag.FindStringSubmatch(err.Error()); repeated != nil {
				err = fmt.Errorf("--%s is given twice; a list goes in one value", repeated[1])
			}
			return fmt.Errorf("%w; see \"%s --help\"", err, cmd.FullName())
		},
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // main exits
	}
}

// prepare gives a command what all have in common. A flag that names no
// variable gets one from its path: "replay --dry-run" reads RELAY_REPLAY_DRY_RUN.
func prepare(cmd *cli.Command, path string) {
	for _, flag := range cmd.Flags {
		sources := reflect.ValueOf(flag).Elem().FieldByName("Sources").Addr().Interface().(*cli.ValueSourceChain)
		if len(sources.Chain) == 0 {
			*sources = env(path + "-" + flag.Names()[0])
		}
	}
	for _, sub := range cmd.Commands {
		prepare(sub, path+"-"+sub.Name)
	}
	if cmd.Action == nil {
		cmd.Action = needSubcommand
		return
	}
	action := cmd.Action
	cmd.Action = markFaults(func(ctx context.Context, cmd *cli.Command) error {
		if cmd.ArgsUsage == "" && cmd.Args().Present() {
			return usagef("unexpected argument %q; see \"%s --help\"", cmd.Args().First(), cmd.FullName())
		}
		return action(ctx, cmd)
	})
}

func needSubcommand(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usagef("unknown command %q; see \"%s --help\"", cmd.Args().First(), cmd.FullName())
	}
	var names []string
	for _, sub := range cmd.VisibleCommands() {
		names = append(names, sub.Name)
	}
	return usagef("name a command (%s); see \"%s --help\"", strings.Join(names, ", "), cmd.FullName())
}
