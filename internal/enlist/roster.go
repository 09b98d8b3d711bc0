// Package enlist adds a Kafka transaction's partitions to it in one request.
//
// Left alone, each leader asks for its own partitions when their first records
// arrive. The coordinator takes one such request at a time, and none until the
// last transaction's markers are written. A broker that it turns away waits for
// 20 ms, so a transaction over three brokers loses 40 ms or more.
package enlist

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience is how long a busy coordinator is asked again.
const patience = 2 * time.Second

// Roster notes the partitions that one client has records for. The zero value is ready.
type Roster struct {
	// Rested says that the caller begins no transaction before the last one's
	// markers are written. A lone leader then meets no wait, and is left to ask for itself.
	Rested bool

	mu     sync.Mutex
	topics map[string]*topic
	last   *topic

	// These describe the partitions that have been noted since the last Submit.
	waiting     []*topic
	leader      int32
	manyLeaders bool
}

type topic struct {
	name    string
	noted   []bool // by partition
	waiting []int32
}

// Options have a client report to the roster, and hold its records until it is flushed.
func (r *Roster) Options() []kgo.Opt {
	return []kgo.Opt{kgo.WithHooks(r), kgo.ProducerLinger(time.Minute)}
}

// Reset is for the start of each transaction.
func (r *Roster) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.topics)
	r.last, r.waiting, r.manyLeaders = nil, nil, false
}

// OnProduceRecordPartitioned implements [kgo.HookProduceRecordPartitioned].
func (r *Roster) OnProduceRecordPartitioned(record *kgo.Record, leader int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.topic(record.Topic)
	if missing := int(record.Partition) + 1 - len(t.noted); missing > 0 {
		t.noted = append(t.noted, make([]bool, missing)...)
	}
	if t.noted[record.Partition] {
		return
	}
	r.leader, r.manyLeaders = leader, r.manyLeaders || len(r.waiting) > 0 && leader != r.leader
	if len(t.waiting) == 0 {
		r.waiting = append(r.waiting, t)
	}
	t.noted[record.Partition], t.waiting = true, append(t.waiting, record.Partition)
}

func (r *Roster) topic(name string) *topic {
	if r.last == nil || r.last.name != name {
		if r.topics == nil {
			r.topics = map[string]*topic{}
		}
		if r.last = r.topics[name]; r.last == nil {
			r.last = &topic{name: name}
			r.topics[name] = r.last
		}
	}
	return r.last
}

// Submit is for just before each flush. It only saves time: whatever makes it
// fail will be met again by the records, and dealt with there.
func (r *Roster) Submit(ctx context.Context, client *kgo.Client) {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	if request.Topics = r.takeWaiting(); len(request.Topics) == 0 {
		return
	}
	if request.TransactionalID, _ = client.OptValue(kgo.TransactionalID).(string); request.TransactionalID == "" {
		return
	}
	var err error
	if request.ProducerID, request.ProducerEpoch, err = client.ProducerID(ctx); err != nil {
		return
	}
	for began := time.Now(); time.Since(began) < patience; {
		if response, err := request.RequestWith(ctx, client); err != nil || !slices.ContainsFunc(response.Topics, isBusy) {
			return
		}
		time.Sleep(time.Millisecond + time.Since(began)/16)
	}
}

func (r *Roster) takeWaiting() (topics []kmsg.AddPartitionsToTxnRequestTopic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.waiting {
		if r.manyLeaders || !r.Rested {
			topics = append(topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: t.name, Partitions: t.waiting})
		}
		t.waiting = nil
	}
	r.waiting, r.manyLeaders = nil, false
	return topics
}

func isBusy(t kmsg.AddPartitionsToTxnResponseTopic) bool {
	return len(t.Partitions) > 0 && t.Partitions[0].ErrorCode == kerr.ConcurrentTransactions.Code
}
