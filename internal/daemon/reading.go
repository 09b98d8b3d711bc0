package daemon

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	shelfLife    = time.Second
	patience     = 3 * time.Second // well inside Prometheus's default scrape timeout
	queryTimeout = 10 * time.Second
)

var errSlow = errors.New("the database is slow to answer")

// A reading is the result of a query that runs only when someone looks, and is
// shared by all who do. However many look, it runs for under a tenth of the time.
type reading[T any] struct {
	mu      sync.Mutex
	value   T
	err     error
	expires time.Time
	running context.Context // nil, or done when callers should stop waiting for the query
}

// get returns a fresh result. It does not wait for a database that failed the last time.
func (r *reading[T]) get(query func(context.Context) (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil && time.Now().After(r.expires) {
		r.start(query)
	}
	if running := r.running; running != nil && r.err == nil {
		r.mu.Unlock()
		<-running.Done()
		r.mu.Lock()
		if r.running == running {
			var none T
			return none, errSlow
		}
	}
	return r.value, r.err
}

func (r *reading[T]) start(query func(context.Context) (T, error)) {
	running, finish := context.WithTimeout(context.Background(), patience)
	r.running = running
	go func() {
		defer finish()
		ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
		defer cancel()
		began := time.Now()
		value, err := query(ctx)

		r.mu.Lock()
		defer r.mu.Unlock()
		r.value, r.err, r.running = value, err, nil
		r.expires = time.Now().Add(shelfLife)
		if err == nil {
			r.expires = r.expires.Add(10 * time.Since(began))
		}
	}()
}
