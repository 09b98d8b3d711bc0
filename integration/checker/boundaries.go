package checker

import "github.com/twmb/franz-go/pkg/kgo"

// kafkaTransaction is a set of runs that must be one Kafka transaction, where a
// run is a producer's records between two of its markers in one partition.
//
// With transaction version 2 each transaction has its own epoch, so comparing
// producers is exact. With version 1 nothing in a partition names a transaction:
// runs that share a Postgres transaction are merged, and a split shows when a
// set would hold two runs of one partition.
type kafkaTransaction struct {
	mergedInto    *kafkaTransaction
	transactional bool
	producer      int64
	epoch         int16
	partitions    map[*partition]struct{}
}

func (p *partition) transactionOf(record *kgo.Record) *kafkaTransaction {
	if !record.Attrs.IsTransactional() {
		return &kafkaTransaction{}
	}
	run := p.open[record.ProducerID]
	if run == nil || run.epoch != record.ProducerEpoch {
		run = &kafkaTransaction{
			transactional: true, producer: record.ProducerID, epoch: record.ProducerEpoch,
			partitions: map[*partition]struct{}{p: {}},
		}
		p.open[record.ProducerID] = run
	}
	return run
}

func (t *kafkaTransaction) root() *kafkaTransaction {
	for t.mergedInto != nil {
		t = t.mergedInto
	}
	return t
}

// merge joins two sets, or reports that they cannot be one Kafka transaction.
func (t *kafkaTransaction) merge(other *kafkaTransaction) bool {
	large, small := t.root(), other.root()
	if large == small {
		return true
	}
	if !large.transactional || !small.transactional || large.producer != small.producer || large.epoch != small.epoch {
		return false
	}
	if len(large.partitions) < len(small.partitions) {
		large, small = small, large
	}
	for p := range small.partitions {
		if _, twice := large.partitions[p]; twice {
			return false
		}
	}
	for p := range small.partitions {
		large.partitions[p] = struct{}{}
	}
	small.mergedInto, small.partitions = large, nil
	return true
}
