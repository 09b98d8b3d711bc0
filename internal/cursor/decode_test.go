package cursor

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

// Checkpoints outlive the relay that wrote them, and outbox.mirror reads these names too.
const storedForm = `{"version":1,"counter":7,"mark":"11111111-1111-4111-8111-111111111111","last_id":42,` +
	`"snapshot":"4294967300:4294967310:4294967300,4294967305","floor":3,"anchor":"22222222-2222-4222-8222-222222222222",` +
	`"read_at":"2026-03-04T05:06:07.000008Z","system_id":7450000000000000001}`

func TestCheckpointKeepsItsStoredForm(t *testing.T) {
	t.Parallel()
	checkpoint := Checkpoint{Counter: 7, Mark: uuid.MustParse("11111111-1111-4111-8111-111111111111"), Cursor: Cursor{
		LastID:   42,
		Snapshot: Snapshot{Xmin: 4294967300, Xmax: 4294967310, Running: []uint64{4294967300, 4294967305}},
		Floor:    3,
		Anchor:   uuid.MustParse("22222222-2222-4222-8222-222222222222"),
		ReadAt:   time.Date(2026, 3, 4, 5, 6, 7, 8000, time.UTC),
		SystemID: 7450000000000000001,
	}}
	decoded, err := DecodeCheckpoint([]byte(storedForm))
	require.NoError(t, err)
	require.Equal(t, checkpoint, decoded)

	checkpoint.ReadAt = checkpoint.ReadAt.In(time.FixedZone("", 3600))
	require.Equal(t, storedForm, string(checkpoint.Encode()))
}

// damagedCheckpoints maps each to a part of its error.
var damagedCheckpoints = map[string]string{
	``:                             "unexpected end",
	`null`:                         "missing",
	`{"version":2,"counter":"x"}`:  "newer relay",
	storedForm[:len(storedForm)-1]: "unexpected end",
	strings.Replace(storedForm, `"counter":7`, `"counter":0`, 1):   "out of range",
	strings.Replace(storedForm, `"last_id":42`, `"last_id":-1`, 1): "out of range",
	strings.Replace(storedForm, `"floor":3`, `"floor":-3`, 1):      "out of range",
	strings.Replace(storedForm, `"last_id"`, `"other"`, 1):         "missing",
	strings.Replace(storedForm, `"anchor"`, `"other"`, 1):          "missing",
	strings.Replace(storedForm, `"mark"`, `"other"`, 1):            "missing",
	strings.Replace(storedForm, `"snapshot"`, `"other"`, 1):        "missing",
	strings.Replace(storedForm, `:4294967310:`, `:1:`, 1):          "out of order",
}

func TestDamagedCheckpointsAreRefused(t *testing.T) {
	t.Parallel()
	for text, want := range damagedCheckpoints {
		_, err := DecodeCheckpoint([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func FuzzDecodeCheckpoint(f *testing.F) {
	f.Add([]byte(storedForm))
	for text := range damagedCheckpoints {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkpoint, err := DecodeCheckpoint(data)
		checkpoint.ReadAt = checkpoint.ReadAt.UTC()
		// A zone can push a time out of the years that JSON has. The relay writes only UTC.
		if year := checkpoint.ReadAt.Year(); err != nil || year < 0 || year > 9999 {
			return
		}
		again, err := DecodeCheckpoint(checkpoint.Encode())
		require.NoError(t, err)
		require.Equal(t, checkpoint, again)
	})
}

var (
	soundSnapshots   = []string{"1:1:", "10:20:", "10:20:10,14,19", "9223372036854775806:9223372036854775807:"}
	damagedSnapshots = []string{"", "::", "0:0:", "20:10:", "10:20", "10:20::", "10:20:9", "10:20:20", "10:20:14,12",
		"10:20:12,", "-1:2:", " 1:2:", "1:9223372036854775808:"}
)

func TestSnapshotsAreReadAsPostgresWritesThem(t *testing.T) {
	t.Parallel()
	var s Snapshot
	for _, text := range soundSnapshots {
		require.NoError(t, s.UnmarshalText([]byte(text)))
		require.Equal(t, text, s.String())
	}
	for _, text := range damagedSnapshots {
		require.Error(t, s.UnmarshalText([]byte(text)), text)
	}
}

func FuzzSnapshot(f *testing.F) {
	for _, text := range slices.Concat(soundSnapshots, damagedSnapshots) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var s, again Snapshot
		if s.UnmarshalText(text) != nil {
			require.Zero(t, s)
			return
		}
		require.Positive(t, s.Xmin)
		require.True(t, slices.IsSorted(slices.Concat([]uint64{s.Xmin}, s.Running, []uint64{s.Xmax})))
		require.NotContains(t, s.Running, s.Xmax)
		require.NoError(t, again.UnmarshalText([]byte(s.String())))
		require.Equal(t, s, again)
	})
}

const arrayPreamble = 20

// byteaArray returns a one-dimensional bytea[] in Postgres's binary form.
func byteaArray(elements ...[]byte) (array []byte) {
	for _, field := range []int{1, 0, 17, len(elements), 1} {
		array = binary.BigEndian.AppendUint32(array, uint32(field))
	}
	for _, element := range elements {
		length := int32(len(element))
		if element == nil {
			length = -1
		}
		array = append(binary.BigEndian.AppendUint32(array, uint32(length)), element...)
	}
	return array
}

func elementsOf(headers Headers) (elements [][]byte) {
	for name, value := range headers.All() {
		elements = append(elements, name, value)
	}
	return elements
}

var (
	soundHeaders   = [][]byte{[]byte("a"), {0, 255}, []byte("a"), nil, {}, {}}
	damagedHeaders = [][]byte{
		nil,
		make([]byte, arrayPreamble),
		byteaArray([]byte("no value")),
		byteaArray(nil, []byte("no name")),
		byteaArray([]byte("cut"), []byte("short"))[:arrayPreamble+12],
		append(byteaArray([]byte("a")), 0xff, 0xff, 0xff, 0xfe),
	}
)

func TestHeadersKeepOrderRepeatsAndNulls(t *testing.T) {
	t.Parallel()
	headers, err := ParseHeaders(byteaArray(soundHeaders...))
	require.NoError(t, err)
	require.Equal(t, soundHeaders, elementsOf(headers))
	for _, array := range damagedHeaders {
		_, err := ParseHeaders(array)
		require.Error(t, err, "%x", array)
	}
}

func FuzzParseHeaders(f *testing.F) {
	f.Add(byteaArray(soundHeaders...))
	for _, array := range damagedHeaders {
		f.Add(array)
	}
	f.Fuzz(func(t *testing.T, array []byte) {
		if headers, err := ParseHeaders(array); err == nil {
			require.Equal(t, array[arrayPreamble:], byteaArray(elementsOf(headers)...)[arrayPreamble:])
		}
	})
}
