// Package endtxn guards Kafka transactions against KAFKA-17754.
//
// With transaction version 1, a broker cannot tell a delayed EndTxn request
// from a fresh one of the same epoch, so it would end the producer's next
// transaction in its middle. The client resends a failed request without
// telling its caller, and the first copy may still be on its way.
package endtxn

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Watch is a hook for one client; see [kgo.WithHooks].
type Watch struct{ failed atomic.Bool }

// InDoubt reports whether an EndTxn request has failed in transport. If so, the
// next transaction needs a new client, whose epoch fences that request.
func (w *Watch) InDoubt() bool { return w.failed.Load() }

// OnBrokerE2E implements [kgo.HookBrokerE2E].
func (w *Watch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.EndTxn.Int16() && e2e.Err() != nil {
		w.failed.Store(true)
	}
}
