package main

import (
	"os"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

// report prints a command's result: value with --json, and otherwise what readable writes.
func report(cmd *cli.Command, value any, readable func(*terminal.Printer)) error {
	if cmd.Bool("json") {
		return terminal.WriteJSON(os.Stdout, value)
	}
	printer := terminal.NewPrinter(os.Stdout)
	readable(printer)
	return printer.Flush()
}
