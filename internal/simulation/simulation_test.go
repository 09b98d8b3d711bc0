// Package simulation runs the real engine against models of Postgres and Kafka,
// on a fake clock, with a fault possible at every step. A seed decides a whole history.
//
//	go test ./internal/simulation -run TestHistories -histories 100000   # a long run
//	go test ./internal/simulation -run TestHistories -seed 42 -v         # one history, with its transcript
//
// The models follow migrations/outbox and internal/kafka, and must change with
// them. They prove the protocol; the tests in integration/ prove the SQL and the client.
package simulation

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const usualHistories = 2000

var (
	histories = flag.Uint64("histories", usualHistories, "how many histories to run")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first history")
	onlySeed  = flag.Uint64("seed", 0, "run only this history, and print its transcript")
)

func TestHistories(t *testing.T) {
	t.Parallel()
	if *onlySeed != 0 {
		result := simulate(t, plan{seed: *onlySeed, record: true})
		fmt.Fprint(t.Output(), result.transcript.String())
		require.Empty(t, result.breach, result.detail)
		return
	}

	counts, failures := map[kind]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		result := simulate(t, plan{seed: seed})
		for k, n := range result.counts {
			counts[k] += n
		}
		if result.breach != "" {
			t.Errorf("-seed %d: %s: %s", seed, result.breach, result.detail)
			failures++
			require.Less(t, failures, 30, "giving up")
		}
	}
	t.Logf("%d histories", *histories)
	for _, k := range kinds {
		t.Logf("%9d %s", counts[k], k)
		if *histories >= usualHistories {
			assert.Positive(t, counts[k], "no history met: %s", k)
		}
	}
}

func TestSeedDecidesHistory(t *testing.T) {
	t.Parallel()
	transcript := func(seed uint64) []string {
		return strings.Split(simulate(t, plan{seed: seed, record: true}).transcript.String(), "\n")
	}
	var previous []string
	for seed := uint64(1); seed <= 40; seed++ {
		first := transcript(seed)
		require.Greater(t, len(first), 100)
		require.Equal(t, first, transcript(seed), "seed %d", seed)
		require.NotEqual(t, previous, first)
		previous = first
	}
}
