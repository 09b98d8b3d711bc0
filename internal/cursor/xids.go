package cursor

import (
	"slices"
	"strconv"
)

// XidRange is the xids from First to Last, both included.
type XidRange struct{ First, Last uint64 }

// Xids is a set of xids, as ascending ranges. Each range costs one index scan.
type Xids []XidRange

// Exactly returns the set of the given xids. It sorts them.
func Exactly(xids ...uint64) Xids { return cover(xids, 1, nil) }

// cover returns ranges that hold all of xids. It joins two that are at most
// gap apart, unless an xid to avoid lies between them. It sorts its arguments.
func cover(xids []uint64, gap uint64, avoid []uint64) Xids {
	slices.Sort(xids)
	slices.Sort(avoid)
	var set Xids
	for _, xid := range xids {
		joins := len(set) > 0 && xid-set[len(set)-1].Last <= gap
		for ; len(avoid) > 0 && avoid[0] < xid; avoid = avoid[1:] {
			joins = joins && avoid[0] <= set[len(set)-1].Last
		}
		if joins {
			set[len(set)-1].Last = xid
		} else {
			set = append(set, XidRange{xid, xid})
		}
	}
	return set
}

// String returns the set as an int8multirange.
func (set Xids) String() string {
	text := []byte{'{'}
	for i, r := range set {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendUint(append(text, '['), r.First, 10)
		text = strconv.AppendUint(append(text, ','), r.Last, 10)
		text = append(text, ']')
	}
	return string(append(text, '}'))
}
