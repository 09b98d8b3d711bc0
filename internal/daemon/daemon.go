// Package daemon runs a relay for each of several databases in one process,
// and gathers what the metrics and the status page show of them.
package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/connect"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
	"github.com/outboxrelay/outbox-relay/relay"
)

const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

// A Daemon serves one or more databases. They share nothing but the process,
// so a sick one cannot hold another up.
type Daemon struct {
	// Instance names the daemon among those that share its databases.
	Instance string

	outboxes []*outbox
	timings  timings
}

// An outbox is one database and its relay.
type outbox struct {
	name    string
	pool    *pgxpool.Pool
	relay   *relay.Relay
	log     *slog.Logger
	history history
	readings
}

// New prepares a relay for each database, and connects to nothing. Its errors are usage errors.
func New(ctx context.Context, databases []connect.Database, instance string, config relay.Config) (*Daemon, error) {
	d := &Daemon{Instance: instance, timings: newTimings()}
	for _, db := range databases {
		o := &outbox{name: terminal.Safe(db.Name), log: config.Logger}
		own := config
		if len(databases) > 1 {
			o.log = o.log.With("database", db.Name)
			own.Logger, own.Priority = o.log, Priority(instance, db.Address)
		}
		observe := d.timings.observer(o.name)
		own.OnCommit = func(commit relay.Commit) {
			observe(commit)
			o.history.addCommit(time.Now(), commit)
		}
		var err error
		if o.pool, err = db.Open(ctx); err != nil {
			return nil, err
		}
		if o.relay, err = relay.New(o.pool, own); err != nil {
			return nil, err
		}
		d.outboxes = append(d.outboxes, o)
	}
	return d, nil
}

// Priority ranks the daemons for one database by rendezvous hashing, so that a
// daemon that comes or goes moves only its own share. It is never 0, which never pre-empts.
func Priority(instance, database string) int32 {
	sum := sha256.Sum256([]byte(instance + "\x00" + database))
	return int32(binary.BigEndian.Uint32(sum[:])>>1) | 1
}

// Run relays until ctx ends. It returns the fault of a lone database, and retries one of several.
// The pools stay open, since closing one waits for a server that may never answer.
func (d *Daemon) Run(ctx context.Context) error {
	if len(d.outboxes) == 1 {
		return d.outboxes[0].relay.Run(ctx)
	}
	var group sync.WaitGroup
	for _, o := range d.outboxes {
		group.Go(func() { o.keepRunning(ctx) })
	}
	group.Wait()
	return nil
}

func (o *outbox) keepRunning(ctx context.Context) {
	logged := ""
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began := time.Now()
		err := o.relay.Run(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		if time.Since(began) > lastRetry {
			pause, logged = firstRetry, ""
		}
		if fault := err.Error(); fault != logged {
			logged = fault
			o.log.Error("this database needs attention; retrying while the others go on", "error", fault)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// Ready counts the databases for which the daemon publishes or stands by, and all of them. It does no I/O.
func (d *Daemon) Ready() (ready, all int) {
	for _, o := range d.outboxes {
		if o.relay.Stats().Ready {
			ready++
		}
	}
	return ready, len(d.outboxes)
}
