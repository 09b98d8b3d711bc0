// Package proxy is a loopback TCP proxy that cuts, delays and black-holes
// connections on request.
package proxy

import (
	"io"
	"net"
	"sync"
	"time"
)

// Proxy forwards connections to a target. Its methods are safe to call at any time.
type Proxy struct {
	listener net.Listener
	relay    func(client, server io.ReadWriteCloser)

	mu       sync.Mutex
	changed  *sync.Cond
	target   string
	conns    map[*faultyConn]struct{}
	delay    time.Duration
	silent   bool
	refusing bool
	accepted int
}

// New starts a proxy for target, a host and port.
func New(target string) (*Proxy, error) {
	p, err := listen(target)
	if err != nil {
		return nil, err
	}
	p.relay = relayBytes
	go p.accept()
	return p, nil
}

func listen(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[*faultyConn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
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
			conn.Conn.Close()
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

// Delay holds each chunk of data for d, in each direction, until Heal.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// BlackHole passes nothing, not even a close, on old and new connections. As on
// a real network, what was sent arrives late after Heal, unless Cut comes first.
func (p *Proxy) BlackHole() { p.update(func() { p.silent = true }) }

// Heal undoes Refuse, Delay and BlackHole.
func (p *Proxy) Heal() { p.update(func() { p.refusing, p.delay, p.silent = false, 0, false }) }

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
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		go p.serve(&faultyConn{Conn: conn, proxy: p})
	}
}

func (p *Proxy) serve(client *faultyConn) {
	defer client.Close()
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
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	p.relay(client, server)
}

func relayBytes(client, server io.ReadWriteCloser) {
	go func() {
		_, _ = io.Copy(server, client) // either end may go at any time
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// faultyConn is a client's connection, under the proxy's current faults.
type faultyConn struct {
	net.Conn
	proxy *Proxy
}

func (c *faultyConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if !c.hold() {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *faultyConn) Write(b []byte) (int, error) {
	c.hold()
	return c.Conn.Write(b)
}

func (c *faultyConn) Close() error {
	c.hold()
	c.proxy.update(func() { delete(c.proxy.conns, c) })
	return c.Conn.Close()
}

// hold waits out a black hole and a delay, and reports whether c is still open.
func (c *faultyConn) hold() bool {
	p := c.proxy
	p.mu.Lock()
	_, open := p.conns[c]
	for open && p.silent {
		p.changed.Wait()
		_, open = p.conns[c]
	}
	delay := p.delay
	p.mu.Unlock()
	time.Sleep(delay)
	return open
}
