package terminal

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A Printer writes lines and aligned rows, and makes all of their text Safe.
type Printer struct{ table *tabwriter.Writer }

// NewPrinter returns a Printer that has written to w once it is flushed.
func NewPrinter(w io.Writer) *Printer {
	return &Printer{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
}

// Linef writes one line.
func (p *Printer) Linef(format string, args ...any) {
	p.Row(fmt.Sprintf(format, args...))
}

// Row writes one line whose cells align with those of the rows next to it.
func (p *Printer) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = Safe(fmt.Sprint(cell))
	}
	fmt.Fprintln(p.table, strings.Join(texts, "\t"))
}

// Flush writes what is buffered.
func (p *Printer) Flush() error { return p.table.Flush() }
