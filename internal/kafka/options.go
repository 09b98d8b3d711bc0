package kafka

import (
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// DefaultBatchLimit is a default broker's message.max.bytes.
	DefaultBatchLimit = 1048588
	// HugeBatchLimit admits the largest event that an operator can allow.
	HugeBatchLimit = 9 << 20
)

// CheckpointTopic derives from the name alone, so that operators can create it and write ACLs ahead.
func CheckpointTopic(name string) string { return "outbox-relay." + name }

// TransactionalID is also the key of the identity's checkpoints.
func TransactionalID(name string, identity uuid.UUID) string {
	return CheckpointTopic(name) + "." + identity.String()
}

// ProducerOptions are what every producer of events needs, after the user's own options.
func ProducerOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(partitioner{}),
		kgo.ProducerBatchMaxBytes(DefaultBatchLimit),
		kgo.StopProducerOnDataLossDetected(),
		// A partition that met a retryable error, or a new topic, waits for the next metadata.
		kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.ConcurrentTransactionsBackoff(time.Millisecond),
		kgo.DisableClientMetrics(),
	}
}

// partitioner keeps a record's own partition, and otherwise picks the one that the Java client would.
type partitioner struct{}

func (partitioner) ForTopic(string) kgo.TopicPartitioner { return &topicPartitioner{} }

// byKey keeps no state for records that have a key.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

type topicPartitioner struct {
	keyless kgo.TopicPartitioner // made on first use, since it takes 5 kB
	// own is the present record's partition as it came. The client asks RequiresConsistency
	// once, but may ask Partition again after it has written its first choice into the record.
	own int32
}

func (p *topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	p.own = r.Partition
	return p.own >= 0 || r.Key != nil
}

func (p *topicPartitioner) Partition(r *kgo.Record, partitions int) int {
	switch {
	case p.own >= 0:
		return int(p.own)
	case r.Key != nil:
		return byKey.Partition(r, partitions)
	case p.keyless == nil:
		p.keyless = kgo.StickyPartitioner().ForTopic(r.Topic)
	}
	return p.keyless.Partition(r, partitions)
}

// OnNewBatch spreads records without a key over the partitions.
func (p *topicPartitioner) OnNewBatch() {
	if p.keyless != nil {
		p.keyless.(kgo.TopicPartitionerOnNewBatch).OnNewBatch()
	}
}
