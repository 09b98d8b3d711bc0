package dedupe

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestBackoffGrowsToItsLimit(t *testing.T) {
	require.LessOrEqual(t, backoff(1, time.Minute), firstBackoff)
	for _, attempt := range []int{12, 64, 1 << 30} {
		require.InDelta(t, 45*time.Second, backoff(attempt, time.Minute), float64(15*time.Second))
	}
}

// However many records fail, each is isolated, and the work stays linear.
func TestPaceIsolatesFailuresInLinearWork(t *testing.T) {
	const n = 5000
	for seed, share := range []float64{0, 0.001, 0.01, 0.1, 0.5, 1} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		queued, bad := make([]*kgo.Record, n), make([]bool, n)
		for i := range queued {
			queued[i], bad[i] = &kgo.Record{Offset: int64(i)}, random.Float64() < share
		}
		p, claimed := newPace(1000), 0
		for len(queued) > 0 {
			batch := p.next(queued)
			claimed += len(batch)
			if i := slices.IndexFunc(batch, func(r *kgo.Record) bool { return bad[r.Offset] }); i >= 0 && len(batch) > 1 {
				p.blamed(batch[i].Offset, i)
				continue
			}
			p.succeeded(len(batch), 0, time.Now())
			queued = queued[len(batch):]
		}
		require.LessOrEqual(t, claimed, 6*n, "with a share of %v", share)
	}
}

func TestPaceStaysSmallAfterContention(t *testing.T) {
	p, now := newPace(1000), time.Now()
	p.contended(1000, now)
	p.succeeded(250, 0, now)
	require.Equal(t, 250, p.limit)
	p.succeeded(250, 0, now.Add(contentionHold))
	require.Equal(t, 500, p.limit)
}
