package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

var liveRates = []float64{1000, 5000}

func rateName(rate float64) string { return number(rate) + " events/s" }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func (l *lab) measureLatency(ctx context.Context) error {
	return l.compareLatency(ctx, l.home, everySide, liveRates...)
}

func (l *lab) compareLatency(ctx context.Context, at *site, sides []*side, rates ...float64) error {
	rates = slices.DeleteFunc(slices.Clone(rates), func(rate float64) bool { return !l.wantsCase(rateName(rate)) })
	if len(rates) == 0 {
		return nil
	}
	return l.takeTurns(sides, func(s *side) error {
		return l.withFlow(ctx, at, s, l.settings.of(s, latencyProfile), func(f *flow) error {
			if _, err := f.offer(ctx, slices.Max(rates), 1, l.scaledTime(time.Second)); err != nil {
				return err
			}
			for _, rate := range rates {
				if err := l.recordLatency(ctx, f, s, rate); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func (l *lab) recordLatency(ctx context.Context, f *flow, s *side, rate float64) (err error) {
	var meter *cpuMeter
	if f.publisher != nil && l.section == "latency" {
		if meter, err = meterCPU(ctx, f.publisher); err != nil {
			return err
		}
	}
	o, err := f.offer(ctx, rate, 1, l.scaledTime(3*time.Second))
	if err != nil {
		return err
	}
	if !o.keptUp {
		log.Printf("%s: the writers fell behind %s", s.name, rateName(rate))
	}
	l.record(rateName(rate), medianLatency, s.name, milliseconds(o.p50))
	l.record(rateName(rate), tailLatency, s.name, milliseconds(o.p99))
	if meter == nil {
		return nil
	}
	cpu, err := meter.used(ctx)
	if err == nil {
		l.record(rateName(rate), cpuPerEvent, s.name, microsecondsEach(cpu.total(), o.events))
	}
	return err
}

const (
	// With one event to a transaction, the writers would be the limit of every side.
	liveTogether = 10
	liveRateName = "10 per transaction, p99 under 250 ms"
	liveEachName = "the same, with a call of enqueue for each"
	liveLimit    = 250 * time.Millisecond
)

func (l *lab) measureLiveRate(ctx context.Context) error {
	found := map[*side]float64{}
	return l.takeTurns([]*side{relay, relayRowByRow, debeziumAtLeastOnce, debeziumExactlyOnce}, func(s *side) error {
		name := liveRateName
		if s == relayRowByRow {
			name = liveEachName
		}
		// The first round searches widely, and the others around its finding, to the same precision.
		guess, step, halvings := 25_000.0, 2.0, 3
		switch {
		case l.quick:
			guess, step, halvings = 2000, 8, 0
		case found[s] > 0:
			guess, step, halvings = found[s], math.Pow(2, 1.0/8), 0
		}
		return l.withFlow(ctx, l.home, s, l.settings.of(s, rateProfile), func(f *flow) error {
			if _, err := f.offer(ctx, guess, liveTogether, l.scaledTime(time.Second)); err != nil {
				return err
			}
			rate, err := highestRate(func(rate float64) (bool, error) {
				o, err := f.offer(ctx, rate, liveTogether, l.scaledTime(3*time.Second))
				log.Printf("rate: %s at %s: p99 %s ms, writers kept up: %t", s.name, rateName(rate), number(milliseconds(o.p99)), o.keptUp)
				return o.keptUp && o.p99 < liveLimit, err
			}, guess, step, halvings)
			if found[s] = rate; err == nil {
				l.record(name, eventsPerSecond, s.name, rate)
			}
			return err
		})
	})
}

// highestRate multiplies or divides guess by step until it has a rate that holds
// and one that does not, narrows the gap, and returns the highest that held.
func highestRate(holds func(rate float64) (bool, error), guess, step float64, halvings int) (float64, error) {
	var good, bad float64
	for rate := guess; ; {
		ok, err := holds(rate)
		if err != nil {
			return 0, err
		}
		if ok {
			good = rate
		} else {
			bad = rate
		}
		switch {
		case bad == 0:
			rate *= step
		case good == 0 && rate < 200:
			return 0, errors.New("no rate holds")
		case good == 0:
			rate /= step
		case halvings == 0:
			return good, nil
		default:
			rate, halvings = math.Sqrt(good*bad), halvings-1
		}
	}
}

const (
	loneName = "A lone event afterwards"
	idleName = "Idle"
)

// measureQuiet has all runs share one minute, each with a relay and a database of its own.
func (l *lab) measureQuiet(ctx context.Context) error {
	var sides []*side
	for range l.runs {
		sides = append(sides, relay, bare)
	}
	sides = slices.DeleteFunc(sides, func(s *side) bool { return !l.wants(s.name) })
	var open func(flows []*flow) error
	open = func(flows []*flow) error {
		if len(flows) == len(sides) {
			return l.keepQuiet(ctx, sides, flows)
		}
		s := sides[len(flows)]
		return l.withFlow(ctx, l.home, s, l.settings.of(s, latencyProfile), func(f *flow) error {
			if _, err := f.offer(ctx, 200, 1, 200*time.Millisecond); err != nil {
				return err
			}
			return open(append(flows, f))
		})
	}
	if len(sides) == 0 {
		return nil
	}
	return open(nil)
}

func (l *lab) keepQuiet(ctx context.Context, sides []*side, flows []*flow) error {
	var meters []*cpuMeter
	for _, f := range flows {
		if f.publisher != nil {
			meter, err := meterCPU(ctx, f.publisher)
			if err != nil {
				return err
			}
			meters = append(meters, meter)
		}
	}
	quiet := l.scaledTime(time.Minute)
	if err := sleep(ctx, quiet); err != nil {
		return err
	}
	for _, meter := range meters {
		cpu, err := meter.used(ctx)
		if err != nil {
			return err
		}
		l.record(idleName, shareOfCore, relayName, 100*cpu.total().Seconds()/quiet.Seconds())
	}
	for i, f := range flows {
		// At random, so that the event is not in step with a poll.
		time.Sleep(100*time.Millisecond + rand.N(300*time.Millisecond))
		latency, err := f.loneEvent(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", sides[i].name, err)
		}
		l.record(loneName, elapsed, sides[i].name, milliseconds(latency))
	}
	return nil
}
