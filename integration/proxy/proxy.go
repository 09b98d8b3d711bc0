// Package proxy is a loopback TCP proxy that cuts, delays and black-holes
// connections on request.
package proxy

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards connections to a target. Its methods are safe to call at any time.
type Proxy struct {
	listener net.Listener
	dial     func(target string) (net.Conn, error)
	delay    atomic.Int64

	mu       sync.Mutex
	changed  *sync.Cond
	target   string
	conns    map[net.Conn]struct{}
	silent   bool
	refusing bool
	accepted int
}

// New starts a proxy for target, a host and port.
func New(target string) (*Proxy, error) { return start(target, dialTCP) }

func dialTCP(target string) (net.Conn, error) { return net.Dial("tcp", target) }

func start(target string, dial func(string) (net.Conn, error)) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, dial: dial, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	go p.accept()
	return p, nil
}

// Addr returns the host and port that clients dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Accepted returns how many connections clients have made, refused ones included.
func (p *Proxy) Accepted() (n int) {
	p.update(func() { n = p.accepted })
	return n
}

// Cut closes every open connection and returns their number. New ones succeed.
func (p *Proxy) Cut() (n int) {
	p.update(func() {
		n = len(p.conns)
		for conn := range p.conns {
			conn.Close()
		}
		clear(p.conns)
	})
	return n
}

// Refuse cuts every connection, and each new one until Heal.
func (p *Proxy) Refuse() {
	p.update(func() { p.refusing = true })
	p.Cut()
}

// Delay holds all data for d, in each direction, until Heal.
func (p *Proxy) Delay(d time.Duration) { p.delay.Store(int64(d)) }

// BlackHole passes nothing, not even a close, on old and new connections. As on
// a real network, what was sent arrives late after Heal, unless Cut comes first.
func (p *Proxy) BlackHole() { p.update(func() { p.silent = true }) }

// Heal undoes Refuse, Delay and BlackHole.
func (p *Proxy) Heal() {
	p.Delay(0)
	p.update(func() { p.refusing, p.silent = false, false })
}

// Retarget sends new connections elsewhere.
func (p *Proxy) Retarget(target string) { p.update(func() { p.target = target }) }

// Close stops the proxy and cuts its connections.
func (p *Proxy) Close() {
	p.listener.Close()
	p.Refuse()
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		go p.serve(client)
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer p.update(func() {
		delete(p.conns, client)
		client.Close()
	})
	var target string
	p.update(func() {
		p.accepted++
		if !p.refusing {
			target, p.conns[client] = p.target, struct{}{}
		}
	})
	if target == "" {
		return
	}
	server, err := p.dial(target)
	if err != nil {
		p.hold(client)
		return
	}
	go p.carry(client, client, server)
	p.carry(client, server, client)
}

// carry moves one direction of client's connection through a delay line, so
// that a delay costs latency and no bandwidth. It closes both ends when done.
func (p *Proxy) carry(client, from, to net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	line := make(chan chunk, 256)
	go func() {
		defer close(line)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			line <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
		}
	}()
	for next := range line {
		time.Sleep(time.Until(next.due))
		if p.hold(client) {
			_, _ = to.Write(next.data) // the other direction notices a dead end
		}
	}
	p.hold(client)
	from.Close()
	to.Close()
}

// hold waits out a black hole, and reports whether client has not been cut.
func (p *Proxy) hold(client net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if _, open := p.conns[client]; !open || !p.silent {
			return open
		}
		p.changed.Wait()
	}
}
