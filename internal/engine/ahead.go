package engine

import "context"

// readAhead reads a backlog beside the loop, so that Postgres works while Kafka does.
// It owns the term's reader until it has delivered a window that is not full.
type readAhead struct {
	windows chan *window
	err     error // set before windows is closed
	cancel  context.CancelFunc
}

func (t *term) readAhead(ctx context.Context) *readAhead {
	ctx, cancel := context.WithCancel(ctx)
	ahead := &readAhead{windows: make(chan *window, 1), cancel: cancel}
	t.tasks.Go(func() {
		defer close(ahead.windows)
		defer cancel()
		for more := true; more; {
			var next *window
			if next, ahead.err = t.reader.read(ctx); ahead.err != nil {
				return
			}
			more = next.more
			select {
			case ahead.windows <- next:
			case <-ctx.Done():
				ahead.err = ctx.Err()
				return
			}
		}
	})
	return ahead
}

func (a *readAhead) next() (*window, error) {
	if next, ok := <-a.windows; ok {
		return next, nil
	}
	return nil, a.err
}

// discard stops it, and drops what it has read.
func (a *readAhead) discard() {
	a.cancel()
	for next := range a.windows {
		next.Recycle()
	}
}
