package engine

import (
	"context"
	"time"
)

const (
	// commitPeriod is how long a Kafka transaction takes in further windows of a backlog.
	commitPeriod = 400 * time.Millisecond
	// Kafka's cost is by the partition, for each request and each commit. Where
	// events scatter over many, both take in this many times as much.
	scatteredShare = 3
)

// outflow is the windows that have been published, and whose memory the session may still use.
type outflow struct {
	sent, dispatched []*window
}

// forward commits or dispatches what has been sent up to a window, unless it is better left to gather.
func (t *term) forward(ctx context.Context, last *window) (err error) {
	out, share := &t.flow.outflow, 1
	if t.session.Scattered() {
		share = scatteredShare
	}
	out.sent = append(out.sent, last)
	switch {
	case !last.more || t.patience.timeout > 0 || time.Since(t.open.since) >= min(time.Duration(share)*commitPeriod, t.session.Timeout()/5):
		err = t.commitOpen(ctx)
	case len(out.sent) < share && out.sentBytes() < 3*t.config.Batch.Bytes/2:
		return nil
	default:
		err = t.session.Dispatch(ctx)
	}
	if err != nil {
		return err
	}
	if out.shift(); !t.open.sending {
		out.shift()
	}
	return nil
}

func (o *outflow) sentBytes() (bytes int64) {
	for _, w := range o.sent {
		bytes += w.bytes
	}
	return bytes
}

// shift follows a dispatch: Kafka has taken the windows of the one before.
func (o *outflow) shift() {
	for _, w := range o.dispatched {
		w.Recycle()
	}
	o.sent, o.dispatched = nil, o.sent
}
