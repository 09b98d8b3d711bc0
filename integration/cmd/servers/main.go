// Command servers provides a Postgres and a Kafka on loopback.
//
//	servers up                       start them, and print the variables to export
//	servers down                     stop them
//	servers run [--fallback] -- CMD  run CMD with the variables set, then stop them
//
// It uses the servers named by TEST_DATABASE_URL and TEST_BROKERS if those are
// set, containers if a Docker engine answers, and local processes otherwise.
// With --fallback, embedded stand-ins replace a server that cannot be had.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

var errUsage = errors.New("usage: servers up | down | run [--fallback] -- COMMAND [ARG...]")

func main() {
	log.SetFlags(0)
	log.SetPrefix("servers: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err == nil {
		return
	}
	log.Print(err)
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	switch args[0] {
	case "up":
		return up(ctx)
	case "down":
		return down()
	case "serve":
		return serve(ctx)
	case "run":
		return run(ctx, args[1:])
	}
	return errUsage
}

func run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("run", flag.ExitOnError)
	fallback := flags.Bool("fallback", false, "use embedded stand-ins for servers that cannot be had")
	if flags.Parse(args) != nil || flags.NArg() == 0 {
		return errUsage
	}
	p, err := startPair(ctx, *fallback)
	if err != nil {
		return err
	}
	defer p.close()
	cmd := exec.CommandContext(ctx, flags.Arg(0), flags.Args()[1:]...)
	cmd.Env = append(os.Environ(), p.variables()...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", flags.Arg(0), err)
	}
	return nil
}
