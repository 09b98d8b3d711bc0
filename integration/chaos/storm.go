package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// Further faults wait while nothing has been delivered for longer than stalled,
	// or the backlog is more than behind's worth of writing: a fault that meets a
	// system which has not recovered from the last one tests little.
	stalled = 3 * time.Second
	behind  = 6 * time.Second
	// shortestGap separates faults while the storm makes up for a stall.
	shortestGap = 250 * time.Millisecond
)

// tally counts the faults that fired.
type tally struct {
	byKind       map[string]int
	total        int
	longestStall time.Duration
}

// storm injects faults until the run's targets are met, and waits for all to heal.
func (s *system) storm(ctx context.Context, o options) (tally, error) {
	var deck []fault
	for _, f := range s.faults() {
		if o.only.MatchString(f.kind) {
			deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	if len(deck) == 0 {
		return tally{}, fmt.Errorf("no kind of fault matches %q", o.only)
	}
	var mu sync.Mutex
	count, busy, begun := tally{byKind: map[string]int{}}, map[string]bool{}, 0
	random := rand.New(rand.NewPCG(o.seed, 0))
	start := time.Now()
	s.lastSeen.Store(&start)
	injections, ctx := errgroup.WithContext(ctx)

	inject := func(f fault, random *rand.Rand) error {
		err := f.inject(ctx, random)
		mu.Lock()
		defer mu.Unlock()
		busy[f.lane] = false
		if errors.Is(err, errMissed) {
			begun--
			return nil
		}
		if err != nil {
			return fmt.Errorf("%s: %w", f.kind, err)
		}
		count.byKind[f.kind]++
		count.total++
		return nil
	}
	step := func() (over bool, err error) {
		mu.Lock()
		defer mu.Unlock()
		elapsed, stall := time.Since(start), time.Since(*s.lastSeen.Load())
		count.longestStall = max(count.longestStall, stall)
		switch {
		case stall > patience:
			return true, fmt.Errorf("no event has arrived for %s", patience)
		case elapsed >= o.duration && count.total >= o.faults && s.written.Load() >= o.events && (s.rolledOver.Load() || !o.rollover):
			return true, nil
		case stall > stalled, float64(s.written.Load()-s.seen.Load()) > o.rate()*behind.Seconds(), elapsed < time.Duration(begun+1)*o.interval:
			return false, nil
		}
		f, own := pick(random, deck), rand.New(rand.NewPCG(random.Uint64(), 0))
		if !busy[f.lane] {
			busy[f.lane] = true
			begun++
			log.Printf("fault %d at %d events written, %d seen, epoch %d: %s", begun, s.written.Load(), s.seen.Load(), s.epoch.Load(), f.kind)
			injections.Go(func() error { return inject(f, own) })
		}
		return false, nil
	}

	var err error
	for over := false; !over && sleep(ctx, shortestGap) == nil; {
		over, err = step()
	}
	err = errors.Join(err, injections.Wait())
	return count, err
}
