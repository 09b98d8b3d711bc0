package engine

import (
	"sync/atomic"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// Backlogs counts the engines that are draining one, so that they can share memory. The zero value is ready.
type Backlogs struct{ draining atomic.Int32 }

// fullBudgets is how many engines can read at the full size at once.
const fullBudgets = 4

// budget bounds the next read.
func (t *term) budget() cursor.Limits {
	share := max(1, (int(t.config.Backlogs.draining.Load())+fullBudgets-1)/fullBudgets)
	return cursor.Limits{Rows: max(1, t.config.Batch.Rows/share), Bytes: max(1, t.config.Batch.Bytes/int64(share))}
}

func (t *term) setDraining(draining bool) {
	switch {
	case draining && !t.flow.draining:
		t.config.Backlogs.draining.Add(1)
	case t.flow.draining && !draining:
		t.config.Backlogs.draining.Add(-1)
	}
	t.flow.draining = draining
}
