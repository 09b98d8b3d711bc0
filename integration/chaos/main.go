// Command chaos runs the whole system under random, overlapping faults, and
// checks that every committed event arrived once, whole and in order, and had
// its effect once.
//
// The system is three Kafka brokers with replication 3, Postgres with a
// synchronous standby, two relays, writers, and two dedupe consumers. The seed
// fixes the sequence of draws; their timing is the machine's. It needs RELAY_BIN,
// which `make chaos` sets.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

type options struct {
	duration time.Duration
	faults   int
	events   int64
	interval time.Duration
	seed     uint64
	rollover bool
	logs     string
	only     *regexp.Regexp
}

// defaultRate is the events a second of a run that has no target for them.
const defaultRate = 2000

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) > 1 && os.Args[1] == consumeCommand {
		err = consume(ctx, os.Args[2:])
	} else {
		err = run(ctx, parseOptions())
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func parseOptions() options {
	var o options
	flag.DurationVar(&o.duration, "duration", 0, "inject faults for at least this long (default 45s, unless -faults is set)")
	flag.IntVar(&o.faults, "faults", 0, "inject at least this many faults")
	flag.Int64Var(&o.events, "events", 0, "commit at least this many events (default 2,000 a second)")
	flag.DurationVar(&o.interval, "interval", 1500*time.Millisecond, "mean time between faults")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1_000_000), "seed of the faults and the writers")
	flag.BoolVar(&o.rollover, "rollover", false, "first use up most of the producer's epochs, and go on until the producer id has changed")
	flag.StringVar(&o.logs, "logs", "bin/chaos-logs", "directory for the logs of the relays, consumers and servers")
	o.only = regexp.MustCompile("")
	flag.TextVar(o.only, "only", o.only, "inject only the kinds of fault that match this regular expression")
	flag.Parse()
	if o.duration < 0 || o.faults < 0 || o.events < 0 || o.interval <= 0 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "chaos takes no arguments and no negative numbers, and -interval must be above zero")
		os.Exit(2)
	}
	if o.faults == 0 {
		o.duration = cmp.Or(o.duration, 45*time.Second)
	}
	return o
}

// rate spreads the events over the time that the faults should take.
func (o options) rate() float64 {
	if o.events == 0 {
		return defaultRate
	}
	return float64(o.events) / max(o.duration, time.Duration(o.faults)*o.interval).Seconds()
}

func run(ctx context.Context, o options) error {
	log.Printf("seed %d; logs in %s", o.seed, o.logs)
	s := &system{logs: o.logs}
	defer s.close()
	if err := s.start(ctx); err != nil {
		return err
	}
	if o.rollover {
		if err := s.ageProducer(ctx); err != nil {
			return fmt.Errorf("age the producer: %w", err)
		}
	}
	if err := s.startDaemons(); err != nil {
		return err
	}

	start := time.Now()
	stopWriters := s.write(ctx, o.seed, o.rate())
	tally, stormErr := s.storm(ctx, o)
	stopWriters()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	log.Printf("the faults are over; checking")
	result := outcome{options: o, tally: tally, elapsed: time.Since(start)}
	if err := s.judge(ctx, &result); err != nil {
		return errors.Join(stormErr, err, result.events.Err())
	}
	result.print()
	return errors.Join(stormErr, result.err())
}
