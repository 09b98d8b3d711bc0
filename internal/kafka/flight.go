package kafka

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
)

// flight is the records between two dispatches. It counts their promises
// itself: the client's Flush would wait for later records too, and does not
// wait for one that it failed before buffering.
type flight struct {
	records *recordBuilder
	stamp   time.Time
	promise func(*kgo.Record, error)

	produced int64
	// unanswered stays below zero until takeOff adds what was produced.
	unanswered atomic.Int64
	landed     context.Context // done once all are answered
	touchDown  context.CancelFunc
}

func newFlight(source uuid.UUID, w *watch) *flight {
	f := &flight{records: newRecordBuilder(source)}
	f.promise = func(r *kgo.Record, err error) {
		if err != nil {
			w.reject(r, err)
		}
		f.count(-1)
	}
	return f
}

func (f *flight) count(n int64) {
	if f.unanswered.Add(n) == 0 {
		f.touchDown()
	}
}

// produce stamps a record with the time of publishing. With the event's own
// time, a topic's retention could delete a backlog on arrival.
func (f *flight) produce(ctx context.Context, cl *client, r *kgo.Record) {
	if f.produced++; f.produced == 1 {
		f.stamp = time.Now()
	}
	r.Timestamp = f.stamp
	cl.Produce(ctx, r, f.promise)
}

func (f *flight) takeOff(ctx context.Context) {
	f.landed, f.touchDown = context.WithCancel(ctx)
	f.count(f.produced)
}

// land has the client send all that it holds, and waits for this flight's answers. It is then ready for new records.
func (f *flight) land(ctx context.Context, cl *client) error {
	_ = cl.Flush(f.landed) // its only error is that context's
	<-f.landed.Done()
	if err := ctx.Err(); err != nil {
		return err
	}
	f.records.reset()
	f.produced = 0
	return nil
}
