// Package checker compares what a read_committed consumer saw with what the
// database committed.
//
// The truth owes nothing to the relay's tables: a Workload records each
// transaction in a ledger of its own, inside that transaction, and numbers each
// key's events under a row lock. Kafka's transactions are told apart by their
// producer id, epoch and end markers.
package checker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Transaction is a Postgres transaction that committed.
type Transaction struct {
	// Events is how many it enqueued.
	Events int
	// Began and Committed are ticks of the writers' clock, before its first enqueue
	// and after its commit. Each is zero if unknown.
	Began, Committed int64
}

// Ledger holds every committed Transaction by its id.
type Ledger map[int64]Transaction

// Report is the outcome of a check. All but the first three fields count faults.
type Report struct {
	// Events and Transactions are what the database committed.
	Events, Transactions int
	// Producers is the number of producer ids that published them.
	Producers int

	// Lost events were committed and never seen.
	Lost int
	// Repeated counts each sighting of an event after its first.
	Repeated int
	// Reordered events came after a later one of their key or transaction.
	Reordered int
	// Overtaken transactions came, in some partition, after one that began once
	// they had committed. Only parking may cause that.
	Overtaken int
	// Split transactions were not in exactly one Kafka transaction.
	Split int
	// Phantom events were seen and never committed.
	Phantom int
	// Corrupt records do not hold the bytes that a Workload writes.
	Corrupt int

	// Examples describes the first few faults.
	Examples []string
}

// String renders the report for a log or a failed test.
func (r Report) String() string {
	return fmt.Sprintf("%d events in %d transactions: %d lost, %d repeated, %d reordered, %d overtaken, %d split, %d phantom, %d corrupt",
		r.Events, r.Transactions, r.Lost, r.Repeated, r.Reordered, r.Overtaken, r.Split, r.Phantom, r.Corrupt)
}

// Err is nil if the report shows events and no fault.
func (r Report) Err() error {
	if r.Lost+r.Repeated+r.Reordered+r.Overtaken+r.Split+r.Phantom+r.Corrupt > 0 {
		return fmt.Errorf("%s\n%s", r, strings.Join(r.Examples, "\n"))
	}
	if r.Events == 0 {
		return errors.New("no event was committed, so nothing was checked")
	}
	return nil
}

func (r *Report) fault(counter *int, n int, format string, args ...any) {
	*counter += n
	if len(r.Examples) < 10 {
		r.Examples = append(r.Examples, fmt.Sprintf(format, args...))
	}
}

// Checker judges a stream of records. It keeps a byte for each event and a few
// dozen for each transaction, and is not safe for concurrent use.
type Checker struct {
	faults       Report
	partitions   map[partitionID]*partition
	transactions map[int64]*sighting
	newest       map[keyID]Event
	producers    map[int64]struct{}
}

type partitionID struct {
	topic  string
	number int32
}

type keyID struct{ topic, key string }

type partition struct {
	open  map[int64]*kafkaTransaction // by producer id
	order []int64                     // the Postgres transactions, as they came
	last  Event
}

// sighting is what has been seen of one Postgres transaction.
type sighting struct {
	seen  []bool
	in    *kafkaTransaction
	split bool
}

// New returns a Checker that has seen nothing.
func New() *Checker {
	return &Checker{
		partitions:   map[partitionID]*partition{},
		transactions: map[int64]*sighting{},
		newest:       map[keyID]Event{},
		producers:    map[int64]struct{}{},
	}
}

// Observe takes the next record of a partition. It needs the control records too.
func (c *Checker) Observe(record *kgo.Record) {
	id := partitionID{record.Topic, record.Partition}
	p := c.partitions[id]
	if p == nil {
		p = &partition{open: map[int64]*kafkaTransaction{}}
		c.partitions[id] = p
	}
	if record.Attrs.IsControl() {
		delete(p.open, record.ProducerID)
		return
	}
	where := position{id, record.Offset}
	var event Event
	if json.Unmarshal(record.Value, &event) != nil || !event.intact(record.Key) {
		c.faults.fault(&c.faults.Corrupt, 1, "%s is corrupt", where)
		return
	}
	c.producers[record.ProducerID] = struct{}{}

	s := c.transactions[event.Transaction]
	if s == nil {
		s = &sighting{}
		c.transactions[event.Transaction] = s
	}
	if missing := event.Index + 1 - len(s.seen); missing > 0 {
		s.seen = append(s.seen, make([]bool, missing)...)
	}
	if s.seen[event.Index] {
		c.faults.fault(&c.faults.Repeated, 1, "%s repeats %s", where, event)
		return
	}
	s.seen[event.Index] = true

	c.checkOrder(p, event, where)
	in := p.transactionOf(record)
	if s.in == nil {
		s.in = in
	} else if !s.split && !s.in.merge(in) {
		s.split = true
		c.faults.fault(&c.faults.Split, 1, "%s: %s is in another Kafka transaction than its siblings", where, event)
	}
}

type position struct {
	partitionID
	offset int64
}

func (p position) String() string { return fmt.Sprintf("%s/%d@%d", p.topic, p.number, p.offset) }

func (c *Checker) checkOrder(p *partition, event Event, where position) {
	event.Padding = ""
	key := keyID{where.topic, event.Key}
	sameTransaction := event.Transaction == p.last.Transaction
	switch newest := c.newest[key]; {
	case event.Version < newest.Version:
		c.faults.fault(&c.faults.Reordered, 1, "%s: %s came after %s", where, event, newest)
	case sameTransaction && event.Index < p.last.Index:
		c.faults.fault(&c.faults.Reordered, 1, "%s: %s came after %s", where, event, p.last)
	default:
		c.newest[key] = event
	}
	if !sameTransaction {
		p.order = append(p.order, event.Transaction)
	}
	p.last = event
}

// Report compares all that has been observed with the ledger.
func (c *Checker) Report(ledger Ledger) Report {
	report := c.faults
	report.Examples = append([]string(nil), report.Examples...)
	report.Transactions, report.Producers = len(ledger), len(c.producers)
	for id, committed := range ledger {
		report.Events += committed.Events
		if lost := committed.Events - c.transactions[id].count(0, committed.Events); lost > 0 {
			report.fault(&report.Lost, lost, "transaction %d lacks %d of its %d events", id, lost, committed.Events)
		}
	}
	for id, s := range c.transactions {
		if phantom := s.count(ledger[id].Events, len(s.seen)); phantom > 0 {
			report.fault(&report.Phantom, phantom, "transaction %d shows %d events that were never committed", id, phantom)
		}
	}
	for id, p := range c.partitions {
		var latestBegin int64
		for _, transaction := range p.order {
			committed := ledger[transaction]
			if committed.Committed != 0 && committed.Committed < latestBegin {
				report.fault(&report.Overtaken, 1, "%s/%d: transaction %d came after one that began after its commit", id.topic, id.number, transaction)
			}
			latestBegin = max(latestBegin, committed.Began)
		}
	}
	return report
}

// count returns how many events with an index in [from, to) were seen.
func (s *sighting) count(from, to int) (n int) {
	for i := from; s != nil && i < min(to, len(s.seen)); i++ {
		if s.seen[i] {
			n++
		}
	}
	return n
}
