// Command relay publishes the events of a Postgres outbox to Kafka, and lets
// an operator inspect and repair it. See "relay help".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

const (
	exitWell  = 0
	exitFault = 1
	exitUsage = 2
)

// errReported ends a command with exit status 1 and no message, because its report has named the fault.
var errReported = errors.New("a fault was reported")

// A usageError is a mistake in the flags, variables or arguments.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// usagef returns an error that ends the command with exit status 2.
func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// A faultError is any other failure of a command's action.
type faultError struct{ error }

func (e faultError) Unwrap() error { return e.error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(exitStatus(rootCommand().Run(ctx, os.Args)))
}

// exitStatus prints err and returns the status that it calls for.
func exitStatus(err error) int {
	switch {
	case err == nil:
		return exitWell
	case errors.Is(err, errReported):
		return exitFault
	}
	fmt.Fprintln(os.Stderr, "relay:", terminal.SafeLines(err.Error()))
	if errors.As(err, new(faultError)) {
		return exitFault
	}
	return exitUsage
}

// markFaults tells an action's failures from those of parsing, which are all usage errors.
func markFaults(action cli.ActionFunc) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		err := action(ctx, cmd)
		if err == nil || errors.As(err, new(usageError)) {
			return err
		}
		return faultError{err}
	}
}
