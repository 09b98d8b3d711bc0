package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// metric says what a figure counts, and in which unit.
type metric string

const (
	eventsPerSecond   metric = "events/s"
	commitsPerSecond  metric = "commits/s"
	parkedPerSecond   metric = "parked/s"
	releasedPerSecond metric = "released/s"
	medianLatency     metric = "p50 ms"
	tailLatency       metric = "p99 ms"
	elapsed           metric = "ms"
	timePerEvent      metric = "µs/event"
	cpuPerEvent       metric = "CPU µs/event"
	postgresPerEvent  metric = "of it in Postgres"
	peakMemory        metric = "peak MB"
	shareOfCore       metric = "% of a core"
)

func (m metric) higherIsBetter() bool { return strings.HasSuffix(string(m), "/s") }

type figureKey struct {
	Section string `json:"section"`
	Case    string `json:"case"`
	Metric  metric `json:"metric"`
	Side    string `json:"side"`
}

// figure is one measurement of one side.
type figure struct {
	figureKey
	Runs  []float64 `json:"runs"`
	fresh bool      // measured by this process
}

// results is the content of the results file.
type results struct {
	Machine string   `json:"machine"`
	Figures []figure `json:"figures"`
}

func (r *results) find(key figureKey) *figure {
	if i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.figureKey == key }); i >= 0 {
		return &r.Figures[i]
	}
	return nil
}

func (r *results) add(key figureKey, value float64) {
	if r.find(key) == nil {
		r.Figures = append(r.Figures, figure{figureKey: key, fresh: true})
	}
	f := r.find(key)
	f.Runs = append(f.Runs, math.Round(value*1000)/1000)
}

func (r *results) forget(match func(figure) bool) { r.Figures = slices.DeleteFunc(r.Figures, match) }

func (r *results) hasStored() bool {
	return slices.ContainsFunc(r.Figures, func(f figure) bool { return !f.fresh })
}

// row is one measurement of every side.
type row struct {
	results       *results
	section, name string
	metric        metric
}

// runs returns a side's runs, or one NaN if it was not measured. No comparison with NaN holds.
func (r row) runs(side string) []float64 {
	if f := r.results.find(figureKey{r.section, r.name, r.metric, side}); f != nil {
		return f.Runs
	}
	return []float64{math.NaN()}
}

func (r row) median(side string) float64 {
	runs := slices.Sorted(slices.Values(r.runs(side)))
	return (runs[(len(runs)-1)/2] + runs[len(runs)/2]) / 2
}

func (r row) has(side string) bool { return !math.IsNaN(r.median(side)) }

// best returns the best median of the sides, or NaN if any was not measured.
func (r row) best(sides ...string) float64 {
	medians := make([]float64, len(sides))
	for i, side := range sides {
		medians[i] = r.median(side)
	}
	if r.metric.higherIsBetter() {
		return slices.Max(medians)
	}
	return slices.Min(medians)
}

// number writes three significant digits, with commas between thousands.
func number(value float64) string {
	if value == 0 || math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Sprint(value)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64) // parses what it formatted
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	if math.Abs(rounded) >= 1000 {
		for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
			text = text[:i] + "," + text[i:]
		}
	}
	return text
}

func readJSON(file string, into any) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

func writeJSON(file string, value any) error {
	text, err := json.MarshalIndent(value, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
