package verify

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type sample struct{ Value int }

func smallSorter() *sorter[sample] {
	s := newSorter(func(a, b *sample) int { return cmp.Compare(a.Value, b.Value) })
	s.runLength = 8
	return s
}

func TestSorterSortsAcrossRunsAndLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{0, 1, 7, 8, 9, 16, 1000} {
		s := smallSorter()
		var want, got []int
		for range count {
			want = append(want, random.IntN(21)-10)
			s.add(sample{want[len(want)-1]})
			require.Less(t, len(s.buffer), s.runLength)
		}
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, files)

		require.NoError(t, s.each(t.Context(), func(v sample) error { got = append(got, v.Value); return nil }))
		slices.Sort(want)
		require.Equal(t, want, got)
	}
}

func TestSorterReportsThatItCannotSpill(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	s := smallSorter()
	for i := range 20 {
		s.add(sample{i})
	}
	require.ErrorContains(t, s.each(t.Context(), func(sample) error { return nil }), "TMPDIR")
}
