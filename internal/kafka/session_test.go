package kafka

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
)

func TestACommitUnderACancelledContextNeverSucceeds(t *testing.T) {
	broker, err := New([]kgo.Opt{kgo.SeedBrokers("127.0.0.1:1")})
	require.NoError(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	// The client's own answer is a race, and it never dials.
	for range 300 {
		s := broker.newSession(t.Context(), engine.Producer{Timeout: silenceLimit})
		s.client, err = broker.newClient(t.Context())
		require.NoError(t, err)
		require.NoError(t, s.Send(cancelled, []cursor.Event{{Topic: "t"}}))
		require.ErrorIs(t, s.Commit(cancelled, cursor.Checkpoint{}), context.Canceled)
		s.Close()
	}
}

func TestARecordWithoutAKeyMovesOnWithEachBatch(t *testing.T) {
	p := partitioner{}.ForTopic("t").(*topicPartitioner)
	record := &kgo.Record{Partition: -1}
	require.False(t, p.RequiresConsistency(record))
	first := p.Partition(record, 2)
	record.Partition = 7 // as the client does, with the number of the first choice among the writable ones
	p.OnNewBatch()
	require.Equal(t, 1-first, p.Partition(record, 2))

	require.True(t, p.RequiresConsistency(record))
	require.Equal(t, 7, p.Partition(record, 8))
}
