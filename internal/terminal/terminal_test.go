package terminal

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const hostile = "a\x1b[2J\r\n\t\u009b\u202e\U000e0041é漢"

func TestRowsStayText(t *testing.T) {
	var out strings.Builder
	printer := NewPrinter(&out)
	printer.Row("key", hostile+"\xff")
	printer.Row("events", 3)
	require.NoError(t, printer.Flush())
	require.Equal(t, `key     a\x1b[2J\r\n\t\u009b\u202e\U000e0041é漢\xff`+"\nevents  3\n", out.String())
}

func TestJSONStaysTextAndKeepsItsValue(t *testing.T) {
	var out strings.Builder
	require.NoError(t, WriteJSON(&out, hostile))
	line := strings.TrimSpace(out.String())
	require.Equal(t, line, Safe(line))
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(line), &decoded))
	require.Equal(t, hostile, decoded)
}

func TestFigures(t *testing.T) {
	require.Equal(t, []string{"0", "999", "1,000", "-123", "-1,234,567"}, []string{Count(0), Count(999), Count(1000), Count(-123), Count(-1234567)})
	require.Equal(t, []string{"1023 B", "1.5 KiB", "1.0 MiB", "8.0 EiB"}, []string{Bytes(1023), Bytes(1536), Bytes(1<<20 - 1), Bytes(1<<63 - 1)})
	require.Equal(t, "[======                  ]  25%  1,000 of 4,000", bar(1000, 4000))
	require.Equal(t, "[========================] 100%  5 of 4", bar(5, 4))
	require.Equal(t, "1,000", bar(1000, 0))
}
