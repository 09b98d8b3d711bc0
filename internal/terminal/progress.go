package terminal

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	barWidth    = 24
	redrawEvery = 100 * time.Millisecond
	clearLine   = "\r\x1b[K"
)

// Progress is a bar on standard error, drawn only if that is a terminal. It is safe for concurrent use.
type Progress struct {
	label string

	mu      sync.Mutex
	visible bool
	drawnAt time.Time
}

// NewProgress returns a bar that appears with the first Update.
func NewProgress(label string) *Progress {
	info, err := os.Stderr.Stat()
	return &Progress{label: Safe(label), visible: err == nil && info.Mode()&os.ModeCharDevice != 0}
}

// Update shows that done of total are finished. A total of zero is unknown.
func (p *Progress) Update(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.visible && time.Since(p.drawnAt) >= redrawEvery {
		p.drawnAt = time.Now()
		fmt.Fprint(os.Stderr, clearLine, p.label, " ", bar(done, total))
	}
}

// Done removes the bar. Call it before printing anything else.
func (p *Progress) Done() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.visible {
		p.visible = false
		fmt.Fprint(os.Stderr, clearLine)
	}
}

func bar(done, total int64) string {
	if total <= 0 {
		return Count(done)
	}
	share := min(max(float64(done)/float64(total), 0), 1)
	return fmt.Sprintf("[%-*s] %3d%%  %s of %s",
		barWidth, strings.Repeat("=", int(share*barWidth)), int(share*100), Count(done), Count(total))
}
