package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// onTheLine returns results that meet every target with no room to spare.
func onTheLine() *results {
	r := &results{Machine: "a machine <with> markup"}
	set := func(section, name string, m metric, values map[string]float64) {
		for side, value := range values {
			r.add(figureKey{section, name, m, side}, value)
		}
	}
	type of = map[string]float64
	for _, s := range []shape{smallEvents, smallTriples} {
		set("drain", s.name, eventsPerSecond, of{relayName: 700, debeziumName: 100, debeziumEOSName: 140, watermillName: 10, bareName: 1000})
	}
	set("drain", mediumEvents.name, eventsPerSecond, of{relayName: 200, debeziumName: 100, debeziumEOSName: 90, watermillName: 10, bareName: 1000})
	set("drain", largeEvents.name, eventsPerSecond, of{relayName: 800, debeziumName: 900, debeziumEOSName: 90, watermillName: 10, bareName: 1000})
	for _, s := range []shape{smallEvents, smallTriples, mediumEvents, largeEvents} {
		set("drain", s.name, peakMemory, of{relayName: 64})
	}
	for _, rate := range liveRates {
		for _, m := range []metric{medianLatency, tailLatency} {
			set("latency", rateName(rate), m, of{relayName: 15, debeziumEOSName: 30, bareName: 10})
		}
	}
	for _, count := range consumeSizes {
		set("consume", recordsName(count), eventsPerSecond, of{relayName: 500, loopName: 100})
	}
	set("drain", smallEvents.name, cpuPerEvent, of{relayName: 2, debeziumName: 10, debeziumEOSName: 20})
	set("memory", smallEvents.name, peakMemory, of{debeziumName: 320})
	set("rate", liveRateName, eventsPerSecond, of{relayName: 200, debeziumName: 50, debeziumEOSName: 100})
	set("quiet", loneName, elapsed, of{relayName: 30, bareName: 5})
	set("quiet", idleName, shareOfCore, of{relayName: 1})
	set("writers", writersName, commitsPerSecond, of{relayName: 90, debeziumName: 90, plainName: 100})
	set("start", startName, elapsed, of{relayName: 1000})
	return r
}

func TestEveryFigureOfTheRelayDecidesATarget(t *testing.T) {
	require.True(t, strings.HasSuffix(targetsTable(onTheLine(), true), "\n11 of 11 targets met\n"))
	for _, f := range onTheLine().Figures {
		if f.Side != relayName {
			continue
		}
		worse := onTheLine()
		if f.Metric.higherIsBetter() {
			worse.find(f.figureKey).Runs[0] *= 0.99
		} else {
			worse.find(f.figureKey).Runs[0] *= 1.01
		}
		require.Contains(t, targetsTable(worse, true), "\n10 of 11 targets met", f.figureKey)
	}
}

func TestAMissingPeerIsNoWin(t *testing.T) {
	require.Contains(t, targetsTable(&results{}, true), "\n0 of 11 targets met")
	r := onTheLine()
	r.forget(func(f figure) bool { return f.Side == watermillName && f.Case == smallEvents.name })
	require.Contains(t, targetsTable(r, true), notMeasured)
	require.Contains(t, targetsTable(r, true), "\n10 of 11 targets met")
}

func TestCellsShowMedianSpreadAndLosses(t *testing.T) {
	r := &results{}
	for side, runs := range map[string][]float64{relayName: {1100, 900, 1000}, debeziumName: {2000}, bareName: {4000}} {
		for _, run := range runs {
			r.add(figureKey{"drain", "case", eventsPerSecond, side}, run)
		}
	}
	require.Regexp(t, `1,000 ±10% +\| 2,000 +\| 4,000 +\| \*\*0\.5x\*\* +\| 0\.25x`, sectionTable(rowsOf(r, "drain")))
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.01234: "0.0123", 999.6: "1,000", 1234567: "1,230,000", -123456: "-123,000"} {
		require.Equal(t, want, number(value))
	}
}

func TestThePageRendersAgainAndAgain(t *testing.T) {
	page, err := os.ReadFile("../" + docsFile)
	require.NoError(t, err)
	once, err := renderPage(string(page), onTheLine())
	require.NoError(t, err)
	require.Contains(t, once, "11 of 11 targets met")
	twice, err := renderPage(once, onTheLine())
	require.NoError(t, err)
	require.Equal(t, once, twice)
	for _, s := range sections {
		require.Contains(t, once, "| `"+s.name+"` |", "the method of every section is described")
	}

	var drawn struct {
		Panels []struct{} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(onTheLine())), &drawn))
	require.Len(t, drawn.Panels, 6)
}

func TestPayloadsAreJSONOfTheExactSize(t *testing.T) {
	for _, size := range []int{smallEvents.size, largeEvents.size} {
		for n := range 50 {
			_, payload := payloadsOf(size).event(n * 9973)
			require.Len(t, payload, size)
			require.True(t, json.Valid(payload), "%s", payload)
		}
	}
}

func TestChecklistRefusesRepeatsStraysAndDamage(t *testing.T) {
	p := payloadsOf(smallEvents.size)
	record := func(n int) *kgo.Record {
		b := &batch{}
		b.addEvent("topic", p, n)
		return &b.records[0]
	}
	list := newChecklist(p, 10, 3)
	place, err := list.check(record(11))
	require.NoError(t, err)
	require.Equal(t, 1, place)

	damaged, headless := record(12), record(12)
	damaged.Value[100]++
	headless.Headers = nil
	for _, bad := range []*kgo.Record{record(11), record(9), record(13), damaged, headless, {}} {
		_, err := list.check(bad)
		require.Error(t, err)
	}
	require.Equal(t, 1, list.arrived)
}

func TestHighestRateIsFoundFromEitherSide(t *testing.T) {
	for _, limit := range []float64{3000, 25_000, 140_000} {
		found, err := highestRate(func(rate float64) (bool, error) { return rate <= limit, nil }, 25_000, 2, 3)
		require.NoError(t, err)
		require.LessOrEqual(t, found, limit)
		require.Greater(t, found*1.091, limit)
	}
	_, err := highestRate(func(float64) (bool, error) { return false, nil }, 25_000, 2, 3)
	require.Error(t, err)
}

func TestOnlyRunsByTheMethodAreStored(t *testing.T) {
	for args, saved := range map[string]bool{
		"": true, "-only Drain,latency, -sides relay": true, "-runs 1 -save": true,
		"-quick": false, "-runs 2": false, "-scale 0.5": false, "-brokers 127.0.0.1:1": false, "-relay-args --at-least-once": false,
	} {
		opts, err := parseOptions(strings.Fields(args))
		require.NoError(t, err)
		require.Equal(t, saved, opts.save, args)
	}
	_, err := parseOptions([]string{"-only", "drian"})
	require.ErrorContains(t, err, `"drian" is not one of drain,`)
}
