package engine

import "context"

// readAhead reads a backlog and assembles it beside the loop, so that no step waits for another's round trips.
// It owns the term's reader and straddlers until it has delivered a window that is not full.
type readAhead struct {
	read, assembled *stage
	cancel          context.CancelFunc
}

// stage is a goroutine that hands on windows, up to the first that is not full.
type stage struct {
	windows chan *window
	err     error // set before windows is closed
}

func (t *term) readAhead(ctx context.Context) *readAhead {
	ctx, cancel := context.WithCancel(ctx)
	read := t.startStage(ctx, t.reader.read)
	assembled := t.startStage(ctx, func(ctx context.Context) (*window, error) {
		next, err := read.next()
		if err != nil {
			return nil, err
		}
		return next, t.assemble(ctx, next)
	})
	return &readAhead{read, assembled, cancel}
}

func (t *term) startStage(ctx context.Context, produce func(context.Context) (*window, error)) *stage {
	s := &stage{windows: make(chan *window)}
	t.tasks.Go(func() {
		defer close(s.windows)
		for more := true; more; {
			var next *window
			if next, s.err = produce(ctx); s.err != nil {
				return
			}
			more = next.more
			select {
			case s.windows <- next:
			case <-ctx.Done():
				s.err = ctx.Err()
				return
			}
		}
	})
	return s
}

func (s *stage) next() (*window, error) {
	if next, ok := <-s.windows; ok {
		return next, nil
	}
	return nil, s.err
}

// stop drops what has not been delivered, and returns once both stages have ended.
func (a *readAhead) stop() {
	a.cancel()
	for _, s := range []*stage{a.assembled, a.read} {
		for next := range s.windows {
			next.Recycle()
		}
	}
}
