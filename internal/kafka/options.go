package kafka

import (
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// defaultBatchLimit is a default broker's message.max.bytes.
	defaultBatchLimit = 1048588
	// hugeBatchLimit admits the largest event that an operator can allow.
	hugeBatchLimit = 9 << 20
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
		kgo.ProducerBatchMaxBytes(defaultBatchLimit),
		kgo.StopProducerOnDataLossDetected(),
		// A partition that met a retryable error waits for the next metadata.
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.ConcurrentTransactionsBackoff(time.Millisecond),
		kgo.DisableClientMetrics(),
	}
}

// partitioner keeps a record's own partition, and otherwise picks the one that the Java client would.
type partitioner struct{}

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return topicPartitioner{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

type topicPartitioner struct{ byKey kgo.TopicPartitioner }

func (topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return r.Partition >= 0 || r.Key != nil
}

func (p topicPartitioner) Partition(r *kgo.Record, partitions int) int {
	if r.Partition >= 0 {
		return int(r.Partition)
	}
	return p.byKey.Partition(r, partitions)
}

// OnNewBatch spreads records without a key over the partitions.
func (p topicPartitioner) OnNewBatch() { p.byKey.(kgo.TopicPartitionerOnNewBatch).OnNewBatch() }
