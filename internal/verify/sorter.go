package verify

import (
	"bufio"
	"container/heap"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"slices"
)

// runLength is how many values a sorter holds in memory.
const runLength = 1 << 16

// A sorter sorts more values than fit in memory, through sorted runs in a temporary file.
type sorter[T any] struct {
	compare   func(a, b *T) int
	runLength int

	count  int64
	buffer []T
	file   *os.File
	runs   []*run[T]
	err    error // the first, which each returns
}

type run[T any] struct {
	head    T
	left    int
	decoder *gob.Decoder
}

func newSorter[T any](compare func(a, b *T) int) *sorter[T] {
	return &sorter[T]{compare: compare, runLength: runLength}
}

func (s *sorter[T]) add(value T) {
	if s.err != nil {
		return
	}
	s.count++
	if s.buffer = append(s.buffer, value); len(s.buffer) == s.runLength {
		s.err = s.spill()
	}
}

// sorted returns the buffer in order, without moving its large values.
func (s *sorter[T]) sorted() []*T {
	values := make([]*T, len(s.buffer))
	for i := range s.buffer {
		values[i] = &s.buffer[i]
	}
	slices.SortFunc(values, s.compare)
	return values
}

func (s *sorter[T]) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "relay-verify-"); err != nil {
			return err
		}
		// Without a name, the file goes however this process ends.
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	start, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(s.file)
	encoder := gob.NewEncoder(out)
	for _, value := range s.sorted() {
		if err := encoder.Encode(value); err != nil {
			return err
		}
	}
	s.runs = append(s.runs, &run[T]{left: len(s.buffer), decoder: gob.NewDecoder(io.NewSectionReader(s.file, start, 1<<62))})
	s.buffer = s.buffer[:0]
	return out.Flush()
}

// each visits all values in order, and empties the sorter.
func (s *sorter[T]) each(ctx context.Context, visit func(T) error) error {
	defer s.close()
	if s.err == nil && s.runs != nil && len(s.buffer) > 0 {
		s.err = s.spill()
	}
	if s.err != nil {
		return fmt.Errorf("write a temporary file (TMPDIR chooses where): %w", s.err)
	}
	for _, value := range s.sorted() {
		if err := visit(*value); err != nil {
			return err
		}
	}
	s.buffer = nil

	for _, r := range s.runs {
		if err := r.advance(); err != nil {
			return err
		}
	}
	heap.Init(s)
	for len(s.runs) > 0 && ctx.Err() == nil {
		r := s.runs[0]
		if err := visit(r.head); err != nil {
			return err
		}
		if r.left == 0 {
			heap.Pop(s)
			continue
		}
		if err := r.advance(); err != nil {
			return err
		}
		heap.Fix(s, 0)
	}
	return ctx.Err()
}

func (r *run[T]) advance() error {
	r.head = *new(T) // gob leaves zero fields out
	r.left--
	return r.decoder.Decode(&r.head)
}

func (s *sorter[T]) close() {
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.buffer, s.runs = nil, nil, nil
}

// The runs form a heap, by their heads.

func (s *sorter[T]) Len() int           { return len(s.runs) }
func (s *sorter[T]) Less(i, j int) bool { return s.compare(&s.runs[i].head, &s.runs[j].head) < 0 }
func (s *sorter[T]) Swap(i, j int)      { s.runs[i], s.runs[j] = s.runs[j], s.runs[i] }
func (s *sorter[T]) Push(r any)         { s.runs = append(s.runs, r.(*run[T])) }
func (s *sorter[T]) Pop() any {
	last := s.runs[len(s.runs)-1]
	s.runs = s.runs[:len(s.runs)-1]
	return last
}
