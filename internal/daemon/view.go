package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/relay"
)

const parkedShown = 10

type readings struct {
	status reading[admin.StatusReport]
	parked reading[[]admin.Parked]
}

// A View is one database as the daemon sees it now.
type View struct {
	Name string
	// Stats are those of this daemon's relay.
	Stats relay.Stats
	// Status is the database's own account, unless Err says why it gave none.
	Status admin.StatusReport
	Err    error
	// Parked holds the oldest few parked transactions, if they were asked for.
	Parked []admin.Parked
}

// Views asks all databases at once, and waits only briefly for a slow one.
func (d *Daemon) Views(withParked bool) []View {
	now := time.Now()
	views := make([]View, len(d.outboxes))
	var group sync.WaitGroup
	for i, o := range d.outboxes {
		group.Go(func() { views[i] = o.view(now, withParked) })
	}
	group.Wait()
	return views
}

func (o *outbox) view(now time.Time, withParked bool) View {
	view := View{Name: o.name}
	view.Status, view.Err = o.status.get(func(ctx context.Context) (admin.StatusReport, error) {
		return admin.Status(ctx, o.pool)
	})
	if view.Err == nil {
		o.history.setBacklog(now, view.Status.Backlog)
	}
	if withParked && view.Status.ParkedTransactions > 0 {
		view.Parked, view.Err = o.parked.get(func(ctx context.Context) ([]admin.Parked, error) {
			return admin.ListParked(ctx, o.pool, parkedShown)
		})
	}
	view.Stats = o.relay.Stats()
	return view
}
