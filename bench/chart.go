package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	panelWidth, panelHeight = 440, 178
	labelWidth, barSpace    = 168, 187
	barPitch                = 23
)

type bar struct {
	side  string
	value float64
}

type panel struct {
	title, unit string
	bars        []bar
}

func panelOf(title string, r row) panel {
	p := panel{title: title, unit: string(r.metric) + ", less is better"}
	if r.metric.higherIsBetter() {
		p.unit = string(r.metric) + ", more is better"
	}
	for _, side := range measured(columnOrder, r) {
		p.bars = append(p.bars, bar{side, r.median(side)})
	}
	return p
}

func panels(r *results) []panel {
	memory := panelOf("Memory while draining 256 B events", row{r, "drain", smallEvents.name, peakMemory})
	memory.bars = append(memory.bars, panelOf("", row{r, "memory", smallEvents.name, peakMemory}).bars...)
	return slices.DeleteFunc([]panel{
		panelOf("Backlog drain, 256 B events", row{r, "drain", smallEvents.name, eventsPerSecond}),
		panelOf("Backlog drain, 4 KB events", row{r, "drain", mediumEvents.name, eventsPerSecond}),
		panelOf("Commit to consumer at 1,000 events/s", row{r, "latency", rateName(liveRates[0]), medianLatency}),
		panelOf("Commit to consumer at 1,000 events/s", row{r, "latency", rateName(liveRates[0]), tailLatency}),
		panelOf("CPU while draining 256 B events, with Postgres", row{r, "drain", smallEvents.name, cpuPerEvent}),
		memory,
	}, func(p panel) bool { return len(p.bars) == 0 })
}

// chart draws the medians as bars from zero, two panels abreast, for light and dark pages.
func chart(r *results) string {
	all := panels(r)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>Outbox Relay beside its peers and the limits of the machine</title>
<style>
.page { fill: #fff } text { fill: #1f2328 } .unit { fill: #59636e } .ours { fill: #0969da } .peer { fill: #8c959f } .limit { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) { .page { fill: #0d1117 } text { fill: #f0f6fc } .unit { fill: #9198a1 } .ours { fill: #4493f8 } }
</style>
<rect class="page" width="100%%" height="100%%"/>
`, 2*panelWidth, (len(all)+1)/2*panelHeight)
	for i, p := range all {
		fmt.Fprintf(&svg, "<g transform=\"translate(%d %d)\">\n", i%2*panelWidth+12, i/2*panelHeight)
		p.draw(&svg)
		svg.WriteString("</g>\n")
	}
	return svg.String() + "</svg>\n"
}

func (p panel) draw(svg *strings.Builder) {
	fmt.Fprintf(svg, "<text y=\"24\" font-size=\"15\" font-weight=\"600\">%s</text>\n<text y=\"42\" class=\"unit\">%s</text>\n",
		html.EscapeString(p.title), html.EscapeString(p.unit))
	longest := 1e-9
	for _, b := range p.bars {
		longest = max(longest, b.value)
	}
	for i, b := range p.bars {
		class := "peer"
		if b.side == relayName {
			class = "ours"
		} else if slices.Contains(limits, b.side) {
			class = "limit"
		}
		top, length := 52+i*barPitch, max(1, barSpace*b.value/longest)
		fmt.Fprintf(svg, `<text y="%[1]d">%[2]s</text><rect class="%[3]s" x="%[4]d" y="%[5]d" width="%.1[6]f" height="16"/><text x="%.1[7]f" y="%[1]d">%[8]s</text>`+"\n",
			top+13, html.EscapeString(sideTitles[b.side]), class, labelWidth, top, length, labelWidth+length+6, number(b.value))
	}
}
