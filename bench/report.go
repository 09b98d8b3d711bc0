package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	docsFile  = "docs/performance.md"
	chartFile = "docs/performance.svg"
)

var (
	// rivals are what people use in our place; limits are what nothing should beat.
	rivals      = append(slices.Clone(peers), loopName, parallelLoopName)
	limits      = []string{bareName, uncheckedName, plainName}
	columnOrder = slices.Concat([]string{relayName}, rivals, limits)
)

// table renders Markdown that also lines up in a terminal. The first row is the head.
func table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	rule := make([]string, len(widths))
	for i := range widths {
		for _, cells := range rows {
			widths[i] = max(widths[i], 3, utf8.RuneCountInString(cells[i]))
		}
		rule[i] = strings.Repeat("-", widths[i])
	}
	var text strings.Builder
	for _, cells := range slices.Insert(slices.Clone(rows), 1, rule) {
		for i, cell := range cells {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}

// rowsOf returns a section's rows, those of one case together.
func rowsOf(r *results, section string) []row {
	var rows []row
	var cases []string
	for _, f := range r.Figures {
		if found := (row{r, section, f.Case, f.Metric}); f.Section == section && !slices.Contains(rows, found) {
			rows, cases = append(rows, found), append(cases, f.Case)
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return slices.Index(cases, a.name) - slices.Index(cases, b.name) })
	return rows
}

// measured returns those of the sides that have a figure in any of the rows.
func measured(sides []string, rows ...row) []string {
	return slices.DeleteFunc(slices.Clone(sides), func(side string) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { return r.has(side) })
	})
}

// cell is a median, and half the range of the runs as a share of it.
func (r row) cell(side string) string {
	runs, median := r.runs(side), r.median(side)
	switch {
	case !r.has(side):
		return ""
	case len(runs) == 1 || median == 0:
		return number(median)
	}
	return fmt.Sprintf("%s ±%.0f%%", number(median), 50*(slices.Max(runs)-slices.Min(runs))/median)
}

// ratio compares the relay with the best of the sides. Bold marks a loss, if that is wanted.
func (r row) ratio(sides []string, markLoss bool) string {
	if sides = measured(sides, r); len(sides) == 0 || !r.has(relayName) || r.best(sides...) == 0 {
		return ""
	}
	ratio := r.over(sides...)
	if markLoss && ratio != 1 && ratio < 1 == r.metric.higherIsBetter() {
		return "**" + number(ratio) + "x**"
	}
	return number(ratio) + "x"
}

func sectionTable(rows []row) string {
	sides := measured(columnOrder, rows...)
	ours := slices.Contains(sides, relayName)
	toRival, toLimit := ours && len(measured(rivals, rows...)) > 0, ours && len(measured(limits, rows...)) > 0
	line := func(name, unit string, cell func(side string) string, rival, limit string) []string {
		cells := []string{name, unit}
		for _, side := range sides {
			cells = append(cells, cell(side))
		}
		if toRival {
			cells = append(cells, rival)
		}
		if toLimit {
			cells = append(cells, limit)
		}
		return cells
	}
	lines := [][]string{line("Case", "Measure", func(side string) string { return sideTitles[side] }, "To best peer", "To limit")}
	for i, r := range rows {
		name := r.name
		if i > 0 && rows[i-1].name == name {
			name = ""
		}
		lines = append(lines, line(name, string(r.metric), r.cell, r.ratio(rivals, true), r.ratio(limits, false)))
	}
	return table(lines)
}

func sectionTables(r *results, wanted func(section) bool) string {
	var text strings.Builder
	for _, s := range sections {
		if rows := rowsOf(r, s.name); len(rows) > 0 && wanted(s) {
			fmt.Fprintf(&text, "### %s\n\n%s\n", s.title, sectionTable(rows))
		}
	}
	return text.String()
}

// targetsTable ends with the line that sums up the benchmark. It leaves out the
// conditions that lack a figure, unless complete is set; they count as missed either way.
func targetsTable(r *results, complete bool) string {
	lines := [][]string{{"Target", "Condition", "Goal", "Measured", "Holds"}}
	all, met := targets(r), 0
	for _, t := range all {
		name := t.name
		for _, c := range t.conditions {
			if !complete && strings.ReplaceAll(strings.ReplaceAll(c.got, notMeasured, ""), " or ", "") == "" {
				continue
			}
			verdict := "**no**"
			if c.holds {
				verdict = "yes"
			}
			lines, name = append(lines, []string{name, c.what, c.goal, c.got, verdict}), ""
		}
		if t.met() {
			met++
		}
	}
	return fmt.Sprintf("%s\n%d of %d targets met\n", table(lines), met, len(all))
}

func printReport(out io.Writer, r *results, names []string) {
	tables := sectionTables(r, func(s section) bool { return slices.Contains(names, s.name) })
	fmt.Fprintf(out, "\n%s\n\n%s### Targets\n\n%s", r.Machine, tables, targetsTable(r, len(names) == len(sections)))
}

// replaceMarked puts text between the page's two markers of that name.
func replaceMarked(page, name, text string) (string, error) {
	opening, closing := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	before, rest, opened := strings.Cut(page, opening)
	_, after, closed := strings.Cut(rest, closing)
	if !opened || !closed {
		return "", fmt.Errorf("%s lacks %s or %s", docsFile, opening, closing)
	}
	return before + opening + "\n\n" + strings.TrimSpace(text) + "\n\n" + closing + after, nil
}

func renderPage(page string, r *results) (_ string, err error) {
	for name, text := range map[string]string{
		"machine": "Measured on " + r.Machine,
		"chart":   "![Drain rate, latency, CPU and memory of each side](performance.svg)",
		"targets": targetsTable(r, true),
		"results": sectionTables(r, func(section) bool { return true }),
	} {
		if page, err = replaceMarked(page, name, text); err != nil {
			return "", err
		}
	}
	return page, nil
}

func writeDocs(r *results) error {
	if len(r.Figures) == 0 {
		return nil
	}
	stored, err := os.ReadFile(docsFile)
	if err != nil {
		return err
	}
	page, err := renderPage(string(stored), r)
	if err != nil {
		return err
	}
	if err := os.WriteFile(chartFile, []byte(chart(r)), 0o644); err != nil {
		return err
	}
	return os.WriteFile(docsFile, []byte(page), 0o644)
}
