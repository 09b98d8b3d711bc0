package engine

import (
	"context"
	"strings"
	"time"
)

const (
	outlastsReason = "it takes longer to send than Kafka's longest transaction timeout, "
	crowdedReason  = "it needs a Kafka transaction of its own to fit the longest timeout"
)

// patience is how the engine deals with a transaction that outlasts Kafka's
// timeout. Until it has caught up again, it starts with the smallest batches
// and commits each on its own.
type patience struct {
	timeout time.Duration // to ask for; zero while all is well
	// ranOutAlone has the transactions for which even the broker's maximum was
	// too short, and says whether each had it to itself. No cursor can part
	// transactions that commit late together, but a release sends them one by one.
	ranOutAlone map[int64]bool
}

// ranOut doubles the timeout and, if the broker already gave less than was asked, blames the largest transaction.
func (p *patience) ranOut(open openTransaction, granted time.Duration) {
	if p.ranOutAlone == nil {
		p.ranOutAlone = map[int64]bool{}
	}
	if granted < p.timeout {
		p.ranOutAlone[open.largest.LastID] = open.largest.Events == open.events
	}
	p.timeout = 2 * granted
}

// outlasts returns the reason to keep a transaction parked for its slowness, if there is one.
func (t *term) outlasts(ctx context.Context, table Table, id int64, lastReason string) (string, error) {
	hopeless, blamed := t.patience.ranOutAlone[id]
	if blamed && !hopeless && table == Ring {
		return crowdedReason, nil
	}
	if !hopeless && !strings.HasPrefix(lastReason, outlastsReason) {
		return "", nil
	}
	longest, err := t.session.LongestTimeout(ctx)
	if reason := outlastsReason + longest.String(); hopeless || reason == lastReason {
		return reason, err
	}
	return "", err
}

// forgive lets transactions that were too slow try again, since only sending can tell.
// That is stored, because the timeout grows only from one term to the next.
func (t *term) forgive(ctx context.Context, parked []Parked) error {
	var forgiven []Parked
	for i := range parked {
		if p := &parked[i]; strings.HasPrefix(p.Reason, outlastsReason) {
			delete(t.patience.ranOutAlone, p.LastID)
			p.Reason = crowdedReason
			forgiven = append(forgiven, *p)
		}
	}
	if len(forgiven) == 0 {
		return nil
	}
	return t.store.ExplainParked(ctx, t.lease, forgiven)
}
