package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// target is met when all of its conditions hold.
type target struct {
	name       string
	conditions []condition
}

// condition is one comparison. It never holds if a figure is missing.
type condition struct {
	what, goal, got string
	holds           bool
}

func (t target) met() bool {
	return !slices.ContainsFunc(t.conditions, func(c condition) bool { return !c.holds })
}

const notMeasured = "not measured"

func compare(what string, got float64, relation string, goal float64, unit string) condition {
	c := condition{what: what, goal: relation + " " + number(goal) + unit, got: number(got) + unit}
	c.holds = relation == "≥" && got >= goal || relation == "≤" && got <= goal
	if math.IsNaN(got) {
		c.got = notMeasured
	}
	return c
}

func atLeastTimes(what string, got, goal float64) condition {
	return compare(what, got, "≥", goal, "x")
}
func atMostTimes(what string, got, goal float64) condition {
	return compare(what, got, "≤", goal, "x")
}

func either(what string, a, b condition) condition {
	return condition{what, a.goal + " or " + b.goal, a.got + " or " + b.got, a.holds || b.holds}
}

var (
	peers        = []string{debeziumName, debeziumEOSName, watermillName}
	bothDebezium = peers[:2]
)

// over returns the relay's median as a multiple of the best of the sides.
func (r row) over(sides ...string) float64 { return r.median(relayName) / r.best(sides...) }

func targets(r *results) []target {
	var small, large, latency, consume []condition
	for _, events := range []shape{smallEvents, smallTriples} {
		rate := row{r, "drain", events.name, eventsPerSecond}
		small = append(small, atLeastTimes(events.name+": to the fastest peer", rate.over(peers...), 5),
			atLeastTimes(events.name+": to the bare pipe", rate.over(bareName), 0.7))
	}
	for _, events := range []shape{mediumEvents, largeEvents} {
		rate := row{r, "drain", events.name, eventsPerSecond}
		large = append(large, either(events.name+": to the fastest peer, or to the bare pipe",
			atLeastTimes("", rate.over(peers...), 2), atLeastTimes("", rate.over(bareName), 0.8)))
	}
	for _, rate := range liveRates {
		for _, m := range []metric{medianLatency, tailLatency} {
			times, what := row{r, "latency", rateName(rate), m}, fmt.Sprintf("%s at %s", strings.TrimSuffix(string(m), " ms"), rateName(rate))
			latency = append(latency, atMostTimes(what+": to Debezium with exactly-once", times.over(debeziumEOSName), 0.5),
				atMostTimes(what+": to the bare transaction", times.over(bareName), 1.5))
		}
	}
	for _, count := range consumeSizes {
		rate := row{r, "consume", recordsName(count), eventsPerSecond}
		consume = append(consume, atLeastTimes(rate.name+": to a transaction per record", rate.over(loopName), 5))
	}
	var peak float64
	for _, events := range []shape{smallEvents, smallTriples, mediumEvents, largeEvents} {
		peak = max(peak, slices.Max(row{r, "drain", events.name, peakMemory}.runs(relayName)))
	}
	leanest := slices.Min(row{r, "memory", smallEvents.name, peakMemory}.runs(debeziumName))
	lone, commits := row{r, "quiet", loneName, elapsed}, row{r, "writers", writersName, commitsPerSecond}

	return []target{
		{"Drain of small events", small},
		{"Drain of large events", large},
		{"Commit to consumer", latency},
		{"A lone event", []condition{compare("after a quiet minute: over the bare transaction", lone.median(relayName)-lone.median(bareName), "≤", 25, " ms")}},
		{"Highest live rate", []condition{atLeastTimes("to Debezium's better mode", row{r, "rate", liveRateName, eventsPerSecond}.over(bothDebezium...), 2)}},
		{"CPU per event", []condition{atMostTimes("draining, with Postgres: to Debezium's better mode", row{r, "drain", smallEvents.name, cpuPerEvent}.over(bothDebezium...), 0.2)}},
		{"Peak memory", []condition{compare("the highest of any drain", peak, "≤", 64, " MB"), atMostTimes("to Debezium's least", peak/leanest, 0.2)}},
		{"Idle", []condition{compare("of a core, with Postgres", row{r, "quiet", idleName, shareOfCore}.median(relayName), "≤", 1, "%")}},
		{"Writers' commits", []condition{atLeastTimes("to a plain insert", commits.over(plainName), 0.9), atLeastTimes("to Debezium's table", commits.over(debeziumName), 1)}},
		{"Start to first event", []condition{compare("on a busy checkpoint topic", row{r, "start", startName, elapsed}.median(relayName), "≤", 1000, " ms")}},
		{"Consume", consume},
	}
}
