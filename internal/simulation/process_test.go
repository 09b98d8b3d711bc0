package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

// process is one run of a relay.
type process struct {
	*world
	db         *database
	name       string
	stop       context.CancelFunc
	dead       bool
	frozenTill time.Time
}

// supervise keeps a relay running until the history ends.
func (w *world) supervise(db *database, name string, priority int32) {
	w.tasks.Go(func() {
		for run := 1; ; run++ {
			ctx, stop := context.WithCancel(w.ctx)
			p := &process{world: w, db: db, name: fmt.Sprint(name, run), stop: stop}
			if sleep(w.ctx, 50*p.latency("start")) != nil {
				return
			}
			w.tasks.Go(func() { p.run(ctx, priority) })
			<-ctx.Done()
		}
	})
}

func (p *process) run(ctx context.Context, priority int32) {
	defer p.stop()
	config := p.config
	config.Holder, config.Priority, config.Logger = p.name, priority, slog.New(slog.DiscardHandler)
	var relayStore engine.Store = store{p}
	var relayBroker engine.Broker = broker{p}
	if p.bug != nil {
		relayStore, relayBroker = p.bug(p)
	}
	err := engine.New(relayStore, relayBroker, config).Run(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && !p.dead {
		p.checkStop(p.name, err)
	}
}

type none struct{}

// request describes a call to a server.
type request struct {
	name     string
	writes   bool // it has its effect even if the caller has given up
	takes    time.Duration
	downTill *time.Time
}

var (
	errKilled  = errors.New("killed")
	errNetwork = errors.New("connection reset")
)

// latency depends on the seed, the call and the time alone, so goroutines that
// call at one instant need not agree on an order. They then wake one at a time.
func (p *process) latency(name string) time.Duration {
	caller := uint64(crc32.ChecksumIEEE([]byte(p.name + name)))
	source := rand.NewPCG(p.seed<<32^caller, uint64(time.Now().UnixNano()))
	source.Uint64()
	return 1 + time.Duration(source.Uint64()%uint64(p.maxLatency))
}

// call takes a request to a server and its answer back, with whatever befalls either.
func call[T any](ctx context.Context, p *process, r request, answer func() (T, error)) (T, error) {
	var nothing T
	if err := p.await(ctx); err != nil {
		return nothing, err
	}
	arrive := func() (T, error) {
		result, err := answer()
		p.logf("%s %s: %v", p.name, r.name, err)
		return result, err
	}
	arriveAt := func(at time.Time) {
		p.tasks.Go(func() {
			if sleep(p.ctx, time.Until(at)) == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.logf("late:")
				_, _ = arrive() // nobody is listening
			}
		})
	}

	arrival := time.Now().Add(r.takes + p.latency(r.name))
	if err := sleep(ctx, time.Until(arrival)); err != nil {
		if r.writes {
			arriveAt(arrival)
		}
		return nothing, err
	}

	p.mu.Lock()
	result, err := nothing, errNetwork
	mishap := p.drawMishap(r)
	switch {
	case time.Now().Before(*r.downTill) || mishap == lostRequest:
	case mishap == lateWrite:
		arriveAt(time.Now().Add(p.upTo(6 * time.Second)))
	case mishap == lostReply:
		_, _ = arrive()
	default:
		result, err = arrive()
	}
	p.suffer(mishap)
	p.mu.Unlock()

	if err := p.await(ctx); err != nil {
		return nothing, err
	}
	return result, err
}

// await returns once the process runs, or fails if it never will again.
func (p *process) await(ctx context.Context) error {
	p.mu.Lock()
	dead, frozen := p.dead, time.Until(p.frozenTill)
	p.mu.Unlock()
	if dead || p.ctx.Err() != nil {
		return errKilled
	}
	if frozen > 0 {
		// Each goroutine thaws at an instant of its own.
		return sleep(ctx, frozen+p.latency("thaw"))
	}
	return ctx.Err()
}

// weights make up for the rarity of the steps around which the protocol is most delicate.
var weights = map[string]float64{
	"HasNews": 0.1, "ObserveRing": 0.3, "Flush": 0.5, "ReadRows": 0.3, "Acquire": 0.5,
	"Commit": 2, "Open": 2, "LastCheckpoint": 2, "Settle": 2, "Park": 6, "BeginRelease": 6, "Fork": 6, "ListParked": 2,
}

var mishaps = []kind{lostRequest, lostReply, lostReply, lateWrite, lateWrite, crash, freeze, freeze, cleanStop, meddling, rewrite, rewrite}

func (p *process) drawMishap(r request) kind {
	weight, ok := weights[r.name]
	if !ok {
		weight = 1
	}
	var mishap kind
	switch {
	case p.calm || p.dead || time.Now().Before(*r.downTill):
		return ""
	case r.name == "LookUp" && len(p.db.parked) > 0 && p.chance(0.15):
		mishap = meddling // the relay may be about to release what it has just read
	case p.chance(p.mishapRate * weight):
		mishap = pick(p.world, mishaps...)
	default:
		return ""
	}
	if mishap == lateWrite && !r.writes {
		mishap = lostRequest
	}
	if mishap != rewrite {
		p.count(mishap)
		p.logf("%s %s meets: %s", p.name, r.name, mishap)
	}
	return mishap
}

// suffer brings about the mishaps that follow a step.
func (p *process) suffer(mishap kind) {
	switch mishap {
	case crash:
		p.dead = true
		p.stop()
	case cleanStop:
		p.stop()
	case freeze:
		p.frozenTill = time.Now().Add(p.upTo(7 * time.Second))
	case meddling:
		p.operate(p.db)
	case rewrite:
		p.rewriteHistory()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
