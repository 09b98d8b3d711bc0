package enlist

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func note(r *Roster, topic string, partition, leader int32) {
	r.OnProduceRecordPartitioned(&kgo.Record{Topic: topic, Partition: partition}, leader)
}

func take(r *Roster) map[string][]int32 {
	taken := map[string][]int32{}
	for _, t := range r.takeWaiting() {
		taken[t.Topic] = append(taken[t.Topic], t.Partitions...)
	}
	return taken
}

func TestEachPartitionIsSubmittedOnceInATransaction(t *testing.T) {
	var r Roster
	for range 2 {
		for range 3 {
			note(&r, "a", 5, 0)
			note(&r, "b", 0, 0)
			note(&r, "a", 1, 0)
		}
		require.Equal(t, map[string][]int32{"a": {5, 1}, "b": {0}}, take(&r))
		note(&r, "a", 1, 0)
		require.Empty(t, take(&r))
		note(&r, "a", 2, 0)
		require.Equal(t, map[string][]int32{"a": {2}}, take(&r))
		note(&r, "aborted", 0, 0)
		r.Reset()
	}
}

func TestARestedClientLeavesALoneLeaderToItself(t *testing.T) {
	r := Roster{Rested: true}
	note(&r, "a", 0, 2)
	note(&r, "b", 0, 2)
	require.Empty(t, take(&r))

	note(&r, "a", 1, 2)
	note(&r, "a", 2, 0)
	note(&r, "b", 1, 0)
	require.Equal(t, map[string][]int32{"a": {1, 2}, "b": {1}}, take(&r))

	note(&r, "c", 0, 1)
	require.Empty(t, take(&r))
}
