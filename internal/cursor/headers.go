package cursor

import (
	"encoding/binary"
	"errors"
	"iter"
)

// Headers are an event's own headers: names and values in turn, each a 32-bit
// length (-1 for null) and its bytes. [ParseHeaders] makes valid ones.
type Headers []byte

// ParseHeaders checks a bytea[] in Postgres's binary form. The result shares its memory.
func ParseHeaders(array []byte) (Headers, error) {
	const preamble = 20 // dimensions, flags, element type, length, lower bound
	if len(array) < preamble || binary.BigEndian.Uint32(array) != 1 {
		return nil, errors.New("the headers are not a one-dimensional array")
	}
	for rest := Headers(array[preamble:]); len(rest) > 0; {
		var ok bool
		if _, _, rest, ok = rest.next(); !ok {
			return nil, errors.New("the headers are not pairs of a name and a value")
		}
	}
	return array[preamble:], nil
}

// All yields each name and value, in order. A null value is nil.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		name, value, rest, ok := h.next()
		for ok && yield(name, value) {
			name, value, rest, ok = rest.next()
		}
	}
}

func (h Headers) next() (name, value []byte, rest Headers, ok bool) {
	if name, rest, ok = h.element(); !ok || name == nil {
		return nil, nil, nil, false
	}
	value, rest, ok = rest.element()
	return name, value, rest, ok
}

func (h Headers) element() (value []byte, rest Headers, ok bool) {
	if len(h) < 4 {
		return nil, nil, false
	}
	length, rest := int(int32(binary.BigEndian.Uint32(h))), h[4:]
	if length == -1 {
		return nil, rest, true
	}
	if length < 0 || length > len(rest) {
		return nil, nil, false
	}
	return rest[:length:length], rest[length:], true
}
