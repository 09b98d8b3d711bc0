package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/inspect"
)

const fetchBytes = 1 << 20

// A span is the offsets from start up to end, in one partition.
type span struct {
	topic      string
	partition  int32
	start, end int64
}

// spans returns what the topics have taken in since the oldest event was
// written, once every Kafka transaction in that has ended.
func (v *verifier) spans(ctx context.Context, topics []string) (spans []span, err error) {
	ends, held, err := inspect.AwaitStable(ctx, v.admin, topics, v.Wait)
	if err != nil {
		return nil, err
	} else if held != nil {
		return nil, fmt.Errorf(`an open Kafka transaction hides topic %s, partition %d, from offset %d on; "relay doctor" names its owner`,
			held[0].Topic, held[0].Partition, held[0].Offset)
	}
	starts, err := inspect.Listed(v.admin.ListOffsetsAfterMilli(ctx, max(0, v.oldest.Add(-clockSkew).UnixMilli()), topics...))
	starts.Each(func(start kadm.ListedOffset) {
		if end, _ := ends.Lookup(start.Topic, start.Partition); start.Offset < end.Offset {
			spans = append(spans, span{start.Topic, start.Partition, start.Offset, end.Offset})
		}
	})
	return spans, err
}

// records yields a span's committed records and transaction markers. It uses
// bare fetches, because a consumer does not tell how far it has come through
// aborted and compacted offsets.
func (v *verifier) records(ctx context.Context, s span) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		var detail kadm.TopicDetail
		for progressAt := time.Now(); s.start < s.end; {
			records, next, err := v.fetch(ctx, s, &detail)
			if next <= s.start {
				// A leader may be changing.
				if ctx.Err() != nil || errors.Is(err, kerr.TopicAuthorizationFailed) || time.Since(progressAt) > max(v.Wait, 10*time.Second) {
					yield(nil, cmp.Or(err, fmt.Errorf("the broker returns nothing at offset %d", s.start)))
					return
				}
				detail = kadm.TopicDetail{}
				time.Sleep(inspect.PollEvery)
				continue
			}
			for _, record := range records {
				if record.Offset < s.end && !yield(record, nil) {
					return
				}
			}
			s.start, progressAt = next, time.Now()
		}
	}
}

// fetch returns some records from the span's start, and the offset after them. It fills in an empty detail.
func (v *verifier) fetch(ctx context.Context, s span, detail *kadm.TopicDetail) (records []*kgo.Record, next int64, err error) {
	if detail.Topic == "" {
		details, err := v.admin.ListTopics(ctx, s.topic)
		if err = cmp.Or(err, details.Error()); err != nil {
			return nil, 0, err
		}
		*detail = details[s.topic]
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = s.partition, s.start, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.MaxBytes = 1, fetchBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, TopicID: detail.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, v.client.Broker(int(detail.Partitions[s.partition].Leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, 0, kerr.ErrorForCode(response.ErrorCode)
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: s.topic, Partition: s.partition, Offset: s.start, IsolationLevel: kgo.ReadCommitted(), KeepControlRecords: true,
	}, &response.Topics[0].Partitions[0], decompressor, nil)
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) { // Kafka's retention has passed this offset
		starts, err := inspect.Listed(v.admin.ListStartOffsets(ctx, s.topic))
		start, _ := starts.Lookup(s.topic, s.partition)
		return nil, start.Offset, cmp.Or(err, fetched.Err)
	}
	return fetched.Records, next, fetched.Err
}

var decompressor = kgo.DefaultDecompressor()
