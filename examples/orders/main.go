// Command orders is the order-payment demo. Run it with "make demo".
//
// It starts a small shop (see package shop) as separate processes, kills them
// under load, and audits the result. It needs RELAY_DATABASE_URL, for a role
// that can create databases, RELAY_BROKERS, and RELAY_BIN, the relay binary.
// It removes all that it creates, and exits 1 if the audit fails.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var (
	orderCount = flag.Int("orders", 3000, "how many orders to pay in each run")
	loadTime   = flag.Duration("over", 8*time.Second, "the time over which they are paid")
	patience   = flag.Duration("timeout", 5*time.Minute, "when to give up")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var err error
	if service := flag.Arg(0); service != "" {
		err = runService(ctx, service)
	} else {
		err = runDemo(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func runDemo(ctx context.Context) error {
	for _, name := range []string{"RELAY_DATABASE_URL", "RELAY_BROKERS", "RELAY_BIN"} {
		if os.Getenv(name) == "" {
			return fmt.Errorf("%s is not set; \"make demo\" starts the servers and sets it", name)
		}
	}
	if *orderCount < 1 || *loadTime <= 0 {
		return errors.New("-orders and -over must be positive")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, *patience, fmt.Errorf("not done after %v", *patience))
	defer cancel()
	began := time.Now()

	var safe, naive books
	err := withStage(ctx, false, func(ctx context.Context, s *stage) (err error) {
		if err := showBasics(ctx, s); err != nil {
			return err
		}
		heading("4. %d orders, while every process is killed with SIGKILL", *orderCount)
		safe, err = runStorm(ctx, s)
		return err
	})
	if err != nil {
		return err
	}
	heading("5. The audit")
	if !safe.print() {
		return errors.New("the audit failed")
	}

	heading("6. The same load and kills, but paying commits and then sends, with no outbox")
	err = withStage(ctx, true, func(ctx context.Context, s *stage) (err error) {
		naive, err = runStorm(ctx, s)
		return err
	})
	if err != nil {
		return err
	}
	heading("7. The audit of commit-then-send, which is allowed to fail")
	naive.print()

	heading("Paid orders that were neither reserved nor refunded")
	say("with the outbox   %4d of %d", safe.forgotten, safe.paid)
	say("commit, then send %4d of %d", naive.forgotten, naive.paid)
	if naive.forgotten == 0 {
		say("This time no kill fell between a commit and its send.")
	}
	fmt.Printf("\nDone in %.0f s. The business code is in examples/orders/shop.\n", time.Since(began).Seconds())
	return nil
}

func heading(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

func say(format string, args ...any) { fmt.Printf("   "+format+"\n", args...) }

// waitFor polls until done says so.
func waitFor(ctx context.Context, what string, done func() (bool, error)) error {
	for {
		ok, err := done()
		if err == nil && !ok {
			err = pause(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
