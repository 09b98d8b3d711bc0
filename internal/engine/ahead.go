package engine

import "context"

// readAhead reads a backlog beside the loop, so that Postgres works while Kafka does.
// It owns the term's reader until it has delivered a batch that is not full.
type readAhead struct {
	batches chan *batch
	err     error // set before batches is closed
	cancel  context.CancelFunc
}

func (t *term) readAhead(ctx context.Context) *readAhead {
	ctx, cancel := context.WithCancel(ctx)
	ahead := &readAhead{batches: make(chan *batch, 1), cancel: cancel}
	t.tasks.Go(func() {
		defer close(ahead.batches)
		defer cancel()
		for more := true; more; {
			var next *batch
			if next, ahead.err = t.reader.read(ctx); ahead.err != nil {
				return
			}
			more = next.more
			select {
			case ahead.batches <- next:
			case <-ctx.Done():
				ahead.err = ctx.Err()
				return
			}
		}
	})
	return ahead
}

func (a *readAhead) next() (*batch, error) {
	if next, ok := <-a.batches; ok {
		return next, nil
	}
	return nil, a.err
}

// discard stops it, and drops what it has read.
func (a *readAhead) discard() {
	a.cancel()
	for next := range a.batches {
		if next.recycle != nil {
			next.recycle()
		}
	}
}
