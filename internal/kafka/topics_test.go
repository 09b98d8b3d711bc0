package kafka

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

func TestAnEventIsStrandedOnlyByThePartitionThatItWouldGoTo(t *testing.T) {
	partly := &topic{partitions: 5, leaderless: []int32{1, 3}}
	outcomes := map[bool]int{}
	for n := range 120 {
		// Half of them choose their partition, whatever their key.
		event := cursor.Event{Key: []byte(strconv.Itoa(n)), Partition: max(int32(n%10)-5, -1)}
		record, p := &kgo.Record{Key: event.Key, Partition: event.Partition}, partitioner{}.ForTopic("t")
		p.RequiresConsistency(record)
		sentTo := p.Partition(record, 5)
		want := sentTo == 1 || sentTo == 3
		require.Equal(t, want, partly.stranded(&event), "event %d", n)
		outcomes[want]++
	}
	require.Len(t, outcomes, 2)

	keyless := &cursor.Event{Partition: -1}
	require.False(t, partly.stranded(keyless))
	require.True(t, (&topic{partitions: 2, leaderless: []int32{0, 1}}).stranded(keyless))
}
