package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/outboxrelay/outbox-relay/integration/checker"
)

// outcome is all that a run found.
type outcome struct {
	options
	tally   tally
	elapsed time.Duration
	events  checker.Report

	effects, effectsMissing, effectsRepeated int
	commits, parked, forks, exits            int64
}

func (s *system) judge(ctx context.Context, o *outcome) error {
	s.pool.Reset() // the faults left dead connections in it
	ledger, err := s.workload.Ledger(ctx, s.pool)
	if err != nil {
		return err
	}
	if o.events, err = s.observer.Judge(ctx, s.checker, ledger, patience); err != nil {
		return err
	}

	// The consumers may be far behind; only standing still exhausts our patience.
	for applied, moved := 0, time.Now(); applied < o.events.Events && time.Since(moved) < patience; {
		before := applied
		if err := errors.Join(sleep(ctx, time.Second), s.pool.QueryRow(ctx, "SELECT count(*) FROM effects").Scan(&applied)); err != nil {
			return err
		}
		if applied > before {
			moved = time.Now()
		}
	}

	// With everything stopped, no repeat can come after the last look.
	for _, d := range append(s.relays, s.consumers...) {
		d.stop()
		o.exits += d.failures.Load()
	}
	if o.events, err = s.observer.Judge(ctx, s.checker, ledger, patience); err != nil {
		return err
	}
	return errors.Join(
		s.pool.QueryRow(ctx, countEffects).Scan(&o.effects, &o.effectsMissing, &o.effectsRepeated),
		s.pool.QueryRow(ctx, `SELECT counter, forks, (SELECT count(*) FROM outbox.parked_transactions) + (SELECT count(*) FROM outbox.unparked_transactions)
			FROM outbox.state`).Scan(&o.commits, &o.forks, &o.parked),
	)
}

func (o outcome) print() {
	fmt.Printf("\nseed %d: %d faults in %s\n", o.seed, o.tally.total, o.elapsed.Round(time.Second))
	for _, kind := range slices.Sorted(maps.Keys(o.tally.byKind)) {
		fmt.Printf("%6d  %s\n", o.tally.byKind[kind], kind)
	}
	fmt.Printf("\nKafka:     %s\n", o.events)
	fmt.Printf("consumers: %d effects: %d missing, %d repeated\n", o.effects, o.effectsMissing, o.effectsRepeated)
	fmt.Printf("relays:    %d Kafka transactions, %d changes of producer id, %d forks, %d transactions parked\n", o.commits, o.events.Producers-1, o.forks, o.parked)
	fmt.Printf("longest wait for an event: %s; exits that no fault caused: %d\n", o.tally.longestStall.Round(100*time.Millisecond), o.exits)
}

func (o outcome) err() error {
	err := o.events.Err()
	for _, check := range []struct {
		failed  bool
		problem string
	}{
		{o.effectsMissing+o.effectsRepeated > 0, "the consumers' effects differ from the events"},
		{o.parked > 0, "an outage parked a transaction"},
		{o.forks > 0, "a relay saw a change of history where there was none"},
		{o.exits > 0, "a relay or a consumer exited by itself"},
		{o.tally.total == 0, "no fault fired"},
		{o.rollover && o.events.Producers < 2, "the producer id never changed"},
	} {
		if check.failed {
			err = errors.Join(err, errors.New(check.problem))
		}
	}
	return err
}
