package engine

import (
	"context"
	"strings"
	"time"
)

const outlastsReason = "it takes longer to send than Kafka's longest transaction timeout, "

// patience is how the engine deals with a transaction that outlasts Kafka's
// timeout. Until it has caught up again, it starts with the smallest batches
// and commits each on its own.
type patience struct {
	timeout  time.Duration // to ask for; zero while all is well
	hopeless int64         // a transaction for which even the broker's maximum was too short
}

// ranOut doubles the timeout or, if the broker already gave less than was asked, gives up on the transaction to blame.
func (p *patience) ranOut(open openTransaction, granted time.Duration) {
	if granted < p.timeout && 2*open.largest.Bytes > open.bytes {
		p.hopeless = open.largest.LastID
	}
	p.timeout = 2 * granted
}

// outlasts returns the reason to keep a transaction parked for its slowness, if there is one.
func (t *term) outlasts(ctx context.Context, id int64, lastReason string) (string, error) {
	hopeless := id == t.patience.hopeless
	if !hopeless && !strings.HasPrefix(lastReason, outlastsReason) {
		return "", nil
	}
	longest, err := t.session.LongestTimeout(ctx)
	if reason := outlastsReason + longest.String(); hopeless || reason == lastReason {
		return reason, err
	}
	return "", err
}
