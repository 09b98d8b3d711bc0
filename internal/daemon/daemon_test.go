package daemon

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/relay"
)

func TestPrioritiesShareDatabasesOutEvenly(t *testing.T) {
	won := map[int]int{}
	for db := range 3000 {
		var best int32
		winner := 0
		for daemon := range 3 {
			rank := Priority(fmt.Sprint("relay-", daemon), fmt.Sprint("db:5432/shard_", db))
			require.Positive(t, rank)
			if rank > best {
				best, winner = rank, daemon
			}
		}
		won[winner]++
	}
	for daemon := range 3 {
		require.InDelta(t, 1000, won[daemon], 100)
	}
}

func TestHistorySumsDatabasesAndForgets(t *testing.T) {
	var a, b history
	now := time.Unix(1_000_000, 0)
	a.addCommit(now, relay.Commit{Events: 10, Duration: time.Second, Lag: 5 * time.Second})
	b.addCommit(now, relay.Commit{Events: 20, Duration: 3 * time.Second, Lag: time.Second})
	a.setBacklog(now, 100)
	a.setBacklog(now, 3)
	b.setBacklog(now, 4)

	all := points(now.Add(2*time.Second), []*history{&a, &b})
	require.Equal(t, Point{Time: 1_000_002, EventsPerSecond: 15, Backlog: new(int64(7)), WorstLag: new(5.0), MeanCommit: new(2.0)}, all[buckets-1])
	require.Equal(t, Point{Time: 1_000_000}, all[buckets-2])

	lap := now.Add(time.Duration(len(a.ring)) * bucketSeconds * time.Second)
	a.addCommit(lap, relay.Commit{Events: 2})
	all = points(lap.Add(2*time.Second), []*history{&a, &b})
	require.Equal(t, 1.0, all[buckets-1].EventsPerSecond)
	require.Nil(t, all[buckets-1].Backlog)
}

func TestReadersShareAQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r reading[int]
		queries := 0
		query := func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			queries++
			return queries, ctx.Err()
		}
		results := make(chan int)
		for range 10 {
			go func() { n, _ := r.get(query); results <- n }()
		}
		for range 10 {
			require.Equal(t, 1, <-results)
		}
		for _, want := range []int{1, 2} {
			time.Sleep(10 * time.Second)
			n, err := r.get(query)
			require.NoError(t, err)
			require.Equal(t, want, n)
		}
	})
}

func TestASilentDatabaseIsWaitedForOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r reading[int]
		errSilent := errors.New("silent")
		silent := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, errSilent }
		began := time.Now()
		for range 2 {
			_, err := r.get(silent)
			require.ErrorIs(t, err, errSlow)
			require.Equal(t, patience, time.Since(began))
		}

		time.Sleep(time.Minute)
		healed := func(context.Context) (int, error) { return 7, nil }
		_, err := r.get(healed)
		require.ErrorIs(t, err, errSilent)
		synctest.Wait()
		n, err := r.get(healed)
		require.NoError(t, err)
		require.Equal(t, 7, n)
	})
}
