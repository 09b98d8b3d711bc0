package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outboxrelay/outbox-relay/internal/inspect"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

// maxHeld bounds the partitions that are looked into.
const maxHeld = 20

// checkOpenTransactions finds the partitions on which read_committed consumers stand still.
func (d *doctor) checkOpenTransactions(ctx context.Context) error {
	topics := slices.DeleteFunc(d.ourTopics(), func(name string) bool { return !d.readable(name) })
	if len(topics) > 0 { // to kadm, none means all
		_, held, err := inspect.AwaitStable(ctx, d.admin, topics, d.Wait)
		if err != nil {
			return err
		}
		for _, at := range held[:min(len(held), maxHeld)] {
			if who, remedy := d.holder(ctx, at); who != "" {
				d.add(Fault, remedy, "read_committed consumers of %s/%d stand at offset %d, behind %s", at.Topic, at.Partition, at.Offset, who)
			}
		}
	}
	d.otherwise("none holds consumers back")
	return nil
}

// holder describes the transaction that starts at an offset. It returns "" if that has just ended.
func (d *doctor) holder(ctx context.Context, at kadm.ListedOffset) (who, remedy string) {
	producer, open, err := d.producerAt(ctx, at)
	if err != nil {
		return fmt.Sprintf("a transaction whose owner cannot be looked up (%v)", err),
			"Run the doctor as a principal with Read on the topic and Describe on all transactional ids."
	}
	if !open {
		return "", ""
	}
	owner, err := d.ownerOf(ctx, producer.ProducerID)
	if err != nil {
		return fmt.Sprintf("a transaction of producer %d, whose coordinator does not answer (%v)", producer.ProducerID, err), "Bring the missing brokers back."
	}
	if owner.Topics.Lookup(at.Topic, at.Partition) {
		who = fmt.Sprintf("a transaction of %s (producer %d), open for %s", owner.TxnID, owner.ProducerID,
			time.Since(time.UnixMilli(owner.StartTimestamp)).Round(time.Second))
		timeout := time.Duration(owner.TimeoutMillis) * time.Millisecond
		if d.isOurs(owner) {
			return who, fmt.Sprintf("It is this outbox's own: a very large one, or that of a relay or replay that died. The next to start aborts it, and Kafka does after %s.", timeout)
		}
		return who, fmt.Sprintf("Have that producer finish, or restart it. Kafka aborts the transaction after %s.", timeout)
	}

	// The coordinator also forgets a transaction that ended between our two questions.
	if _, open, err := d.producerAt(ctx, at); err == nil && !open {
		return "", ""
	}
	who = fmt.Sprintf("a hanging transaction of %s (producer %d), which its coordinator will never end", owner.TxnID, producer.ProducerID)
	if owner.TxnID == "" {
		who = fmt.Sprintf("a transaction of producer %d that is hanging, unless its transactional id is hidden from this principal", producer.ProducerID)
	}
	var caution string
	if d.isOurs(owner) {
		caution = `It may have committed, so once it is aborted run "relay verify", and replay what that finds lost. `
	}
	return who, caution + fmt.Sprintf("Confirm with \"kafka-transactions.sh find-hanging\", then run: kafka-transactions.sh --bootstrap-server %s:%d abort --topic %s --partition %d --start-offset %d",
		d.brokers[0].Host, d.brokers[0].Port, at.Topic, at.Partition, at.Offset)
}

func (d *doctor) isOurs(owner kadm.DescribedTransaction) bool {
	return strings.HasPrefix(owner.TxnID, kafka.CheckpointTopic(d.name())+".")
}

func (d *doctor) producerAt(ctx context.Context, at kadm.ListedOffset) (producer kadm.DescribedProducer, open bool, err error) {
	described, err := d.admin.DescribeProducers(ctx, kadm.TopicsSet{at.Topic: {at.Partition: {}}})
	if err != nil {
		return producer, false, err
	}
	partition := described[at.Topic].Partitions[at.Partition]
	for _, producer := range partition.ActiveProducers {
		if producer.CurrentTxnStartOffset == at.Offset {
			return producer, true, nil
		}
	}
	return producer, false, partition.Err
}

// ownerOf returns a zero value if no coordinator lists the producer.
func (d *doctor) ownerOf(ctx context.Context, producerID int64) (kadm.DescribedTransaction, error) {
	listed, err := d.admin.ListTransactions(ctx, []int64{producerID}, nil)
	if err != nil || len(listed) == 0 {
		return kadm.DescribedTransaction{}, err
	}
	id := listed.TransactionalIDs()[0]
	described, err := d.admin.DescribeTransactions(ctx, id)
	return described[id], err
}
