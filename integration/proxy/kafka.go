package proxy

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka is a Proxy for a one-broker plaintext cluster. It writes its own address
// into the broker's answers, so one client can have faults of its own while
// others use the same broker undisturbed.
type Kafka struct {
	*Proxy
	judge atomic.Pointer[func(Request) Verdict]
}

// Request is one request of a client.
type Request struct {
	// Key says what kind it is.
	Key kmsg.Key
	// Frame is the request as sent, with its length.
	Frame []byte
}

// Verdict is the fate of a Request.
type Verdict int

const (
	// Pass forwards the request and its reply.
	Pass Verdict = iota
	// DropRequest cuts the connection before the broker has the request.
	DropRequest
	// DropReply lets the broker act, and cuts the connection in place of its reply.
	DropReply
	// DenyCommit lets the broker act on an EndTxn, and tells the client that it failed.
	DenyCommit
)

// NewKafka starts a proxy for the broker at target.
func NewKafka(target string) (*Kafka, error) {
	k := &Kafka{}
	k.Intercept(func(Request) Verdict { return Pass })
	var err error
	k.Proxy, err = start(target, k.dialFrames)
	return k, err
}

// dialFrames returns a connection to the broker that runs through relayFrames.
func (k *Kafka) dialFrames(target string) (net.Conn, error) {
	server, err := dialTCP(target)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go k.relayFrames(far, server)
	return near, nil
}

// Intercept has judge decide on each request from now on. It is called from
// each connection's goroutine, and may block to hold the request back.
func (k *Kafka) Intercept(judge func(Request) Verdict) { k.judge.Store(&judge) }

type awaitedReply struct {
	key     kmsg.Key
	version int16
	verdict Verdict
}

func (k *Kafka) relayFrames(client, server net.Conn) {
	defer client.Close()
	defer server.Close()
	var awaited sync.Map // by correlation id
	go func() {
		defer server.Close()
		for {
			frame, err := ReadFrame(client)
			if err != nil || len(frame) < 12 {
				return
			}
			key := kmsg.Key(binary.BigEndian.Uint16(frame[4:]))
			verdict := (*k.judge.Load())(Request{key, frame})
			if verdict == DropRequest {
				return
			}
			awaited.Store([4]byte(frame[8:]), awaitedReply{key, int16(binary.BigEndian.Uint16(frame[6:])), verdict})
			if _, err := server.Write(frame); err != nil {
				return
			}
		}
	}()
	for {
		frame, err := ReadFrame(server)
		if err != nil {
			return
		}
		found, ok := awaited.LoadAndDelete([4]byte(frame[4:]))
		if !ok || found.(awaitedReply).verdict == DropReply {
			return
		}
		if frame, err = k.rewrite(frame, found.(awaitedReply)); err != nil {
			return
		}
		if _, err := client.Write(frame); err != nil {
			return
		}
	}
}

// rewrite replaces the broker's address in the replies that steer a client, and
// carries out DenyCommit.
func (k *Kafka) rewrite(frame []byte, to awaitedReply) ([]byte, error) {
	if to.key != kmsg.Metadata && to.key != kmsg.FindCoordinator && to.verdict != DenyCommit {
		return frame, nil
	}
	reply := to.key.Response()
	reply.SetVersion(to.version)
	header := 8
	if reply.IsFlexible() {
		header++ // an empty list of tags
	}
	if err := reply.ReadFrom(frame[header:]); err != nil {
		return nil, err
	}
	addr := k.listener.Addr().(*net.TCPAddr)
	host, port := addr.IP.String(), int32(addr.Port)
	switch reply := reply.(type) {
	case *kmsg.EndTxnResponse:
		reply.ErrorCode = kerr.InvalidTxnState.Code
	case *kmsg.MetadataResponse:
		for i := range reply.Brokers {
			reply.Brokers[i].Host, reply.Brokers[i].Port = host, port
		}
	case *kmsg.FindCoordinatorResponse:
		reply.Host, reply.Port = host, port
		for i := range reply.Coordinators {
			reply.Coordinators[i].Host, reply.Coordinators[i].Port = host, port
		}
	}
	frame = reply.AppendTo(frame[:header:header])
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame, nil
}

// ReadFrame reads one Kafka request or reply, with its length.
func ReadFrame(r io.Reader) ([]byte, error) {
	const limit = 128 << 20 // above what a default broker takes
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size < 4 || size > limit {
		return nil, io.ErrUnexpectedEOF
	}
	frame := make([]byte, 4+size)
	copy(frame, length[:])
	_, err := io.ReadFull(r, frame[4:])
	return frame, err
}
