package cursor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Snapshot is a pg_snapshot: it sees the xids below Xmax that are not Running.
type Snapshot struct {
	Xmin, Xmax uint64
	Running    []uint64 // ascending
}

// Sees reports whether an xid had finished.
func (s Snapshot) Sees(xid uint64) bool {
	_, running := slices.BinarySearch(s.Running, xid)
	return xid < s.Xmax && !running
}

// String returns Postgres's text form.
func (s Snapshot) String() string {
	text := fmt.Appendf(nil, "%d:%d:", s.Xmin, s.Xmax)
	for i, xid := range s.Running {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendUint(text, xid, 10)
	}
	return string(text)
}

// MarshalText returns Postgres's text form.
func (s Snapshot) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads Postgres's text form.
func (s *Snapshot) UnmarshalText(text []byte) error {
	parts := strings.Split(string(text), ":")
	if len(parts) != 3 {
		return fmt.Errorf("snapshot %.80q is not xmin:xmax:running", text)
	}
	fields := parts[:2]
	if parts[2] != "" {
		fields = append(fields[:2:2], strings.Split(parts[2], ",")...)
	}
	xids := make([]uint64, len(fields))
	for i, field := range fields {
		var err error
		if xids[i], err = strconv.ParseUint(field, 10, 63); err != nil {
			return fmt.Errorf("snapshot %.80q holds something that is no xid", text)
		}
	}
	xmin, xmax, running := xids[0], xids[1], xids[2:]
	if xmin == 0 || xmin > xmax || !slices.IsSorted(running) ||
		len(running) > 0 && (running[0] < xmin || running[len(running)-1] >= xmax) {
		return fmt.Errorf("snapshot %.80q is out of order", text)
	}
	*s = Snapshot{Xmin: xmin, Xmax: xmax, Running: running}
	return nil
}
