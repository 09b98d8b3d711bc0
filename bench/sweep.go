package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"strconv"
	"time"
)

// knob lists the alternatives for one setting, or for several that go together.
type knob []tuning

func values(name string, alternatives ...any) (k knob) {
	for _, value := range alternatives {
		k = append(k, tuning{name: fmt.Sprint(value)})
	}
	return k
}

func batchSizes(sizes ...int) (k knob) {
	for _, size := range sizes {
		k = append(k, tuning{"max.batch.size": strconv.Itoa(size), "max.queue.size": strconv.Itoa(4 * size)})
	}
	return k
}

const producerSetting = "producer.override."

func pollIntervals(ms ...any) knob { return values("poll.interval.ms", ms...) }

var (
	compressions = values(producerSetting+"compression.type", "none", "lz4", "snappy")
	lingers      = knob{
		{producerSetting + "linger.ms": "20", producerSetting + "batch.size": "262144"},
		{producerSetting + "linger.ms": "100", producerSetting + "batch.size": "1000000"},
	}
)

// sweepAll searches from the stored settings, so a second sweep refines the first.
func (l *lab) sweepAll(ctx context.Context) error {
	l.section = "sweep"
	var bestSmall float64
	err := l.eachSide([]*side{debeziumAtLeastOnce, debeziumExactlyOnce}, func(s *side) error {
		small, smallErr := l.sweepDrain(ctx, s, smallEvents, compressions, pollIntervals(2, 10, 50), batchSizes(1024, 2048, 8192), lingers)
		if s == debeziumAtLeastOnce {
			bestSmall = small
		}
		_, mediumErr := l.sweepDrain(ctx, s, mediumEvents, compressions[:2], pollIntervals(5, 50), batchSizes(2048, 8192), lingers)
		_, largeErr := l.sweepDrain(ctx, s, largeEvents, compressions[:2], pollIntervals(5, 50), batchSizes(128, 512), lingers)
		return errors.Join(smallErr, mediumErr, largeErr,
			l.sweepLatency(ctx, s, pollIntervals(1, 2, 5, 10), values(producerSetting+"linger.ms", 0, 2)),
			l.sweepLiveCost(ctx, s, pollIntervals(10, 50, 100)))
	})
	err = errors.Join(err, l.eachSide([]*side{watermill}, func(s *side) error {
		_, err := l.sweepDrain(ctx, s, smallEvents, values("compression", "none", "snappy"), values("batch", 1000, 10000))
		return err
	}), l.eachSide([]*side{bare}, func(s *side) error {
		_, err := l.sweepDrain(ctx, s, smallEvents, values("producers", 1, 2, 3))
		return errors.Join(err, l.sweepLatency(ctx, s, values("pause.us", 400, 600, 800, 1000, 1500, 2000)))
	}))
	if bestSmall > 0 {
		err = errors.Join(err, l.sweepHeap(ctx, bestSmall))
	}
	if !l.save || ctx.Err() != nil {
		log.Print("this sweep departs from the method, so it was not stored")
		return err
	}
	return errors.Join(err, writeJSON(settingsFile, l.settings))
}

// descend turns one knob at a time, and keeps each change that raises the score.
func (l *lab) descend(s *side, profile string, knobs []knob, score func(tuning) (float64, error)) (float64, error) {
	best := l.settings.of(s, profile)
	highest, err := score(best)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", profile, err)
	}
	log.Printf("sweep: %s, %s: stored settings: %s", s.name, profile, number(highest))
	for _, k := range knobs {
		start := best
		for _, change := range k {
			candidate := start.with(change)
			if maps.Equal(candidate, start) {
				continue
			}
			got, err := score(candidate)
			if err != nil {
				return 0, fmt.Errorf("%s with %v: %w", profile, change, err)
			}
			log.Printf("sweep: %s, %s: %v: %s", s.name, profile, change, number(got))
			if got > highest {
				best, highest = candidate, got
			}
		}
	}
	log.Printf("sweep: %s, %s: chose %v", s.name, profile, best)
	l.settings[s.name][profile] = best
	return highest, nil
}

func (l *lab) sweepDrain(ctx context.Context, s *side, events shape, knobs ...knob) (rate float64, err error) {
	if err := l.warm(ctx, s, nil); err != nil {
		return 0, err
	}
	err = l.withBacklog(ctx, l.home, s.store, events, events.backlogOf(s), func(b *backlog) (err error) {
		// The JVM was warmed on small events. A cold first trial would lose to any later one.
		if events != smallEvents {
			if _, err := l.drain(ctx, b, s, l.settings.of(s, events.profile)); err != nil {
				return err
			}
		}
		rate, err = l.descend(s, events.profile, knobs, func(t tuning) (float64, error) {
			d, err := l.drain(ctx, b, s, t)
			return d.rate, err
		})
		return err
	})
	return rate, err
}

// sweepLatency scores 1,000 over the geometric mean of p50 and p99, in milliseconds, at both rates.
func (l *lab) sweepLatency(ctx context.Context, s *side, knobs ...knob) error {
	_, err := l.descend(s, latencyProfile, knobs, func(t tuning) (float64, error) {
		product := 1.0
		err := l.withFlow(ctx, l.home, s, t, func(f *flow) error {
			for _, rate := range liveRates {
				o, err := f.offer(ctx, rate, 1, l.scaledTime(1200*time.Millisecond))
				if err != nil {
					return err
				}
				product *= milliseconds(o.p50) * milliseconds(o.p99)
			}
			return nil
		})
		return 1000 / math.Pow(product, 1/float64(2*len(liveRates))), err
	})
	return err
}

// sweepLiveCost scores events per second of CPU at a high rate, since the
// writers and the side compete for the cores. Too slow a tail scores nothing.
func (l *lab) sweepLiveCost(ctx context.Context, s *side, knobs ...knob) error {
	_, err := l.descend(s, rateProfile, knobs, func(t tuning) (score float64, err error) {
		err = l.withFlow(ctx, l.home, s, t, func(f *flow) error {
			meter, err := meterCPU(ctx, f.publisher)
			if err != nil {
				return err
			}
			o, err := f.offer(ctx, 30_000, liveTogether, l.scaledTime(2*time.Second))
			if err != nil {
				return err
			}
			cpu, err := meter.used(ctx)
			if o.p99 < liveLimit*3/4 {
				score = float64(o.events) / cpu.total().Seconds()
			}
			return err
		})
		return score, err
	})
	return err
}

// sweepHeap finds the smallest heap at which Debezium keeps nine tenths of its best rate.
func (l *lab) sweepHeap(ctx context.Context, bestRate float64) error {
	s := debeziumAtLeastOnce
	for _, heap := range []int{64, 128, 256, 512, 1024} {
		t := l.settings.of(s, smallEvents.profile)
		// The queue and the producer's buffer have to shrink with the heap.
		t = t.with(batchSizes(min(16*heap, t.number("max.batch.size")))[0]).with(tuning{
			heapSetting: strconv.Itoa(heap), producerSetting + "buffer.memory": strconv.Itoa(heap << 20 / 8),
		})
		var rate float64
		err := l.drainLean(ctx, t, 1, func(d drained) { rate = d.rate })
		log.Printf("sweep: %s with a heap of %d MB: %s events/s, error: %v", s.name, heap, number(rate), err)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if rate >= 0.9*bestRate || l.quick && err == nil {
			l.settings[s.name][leanProfile] = t
			return nil
		}
	}
	return errors.New("no heap keeps Debezium's rate")
}
