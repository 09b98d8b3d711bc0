package verify

import (
	"cmp"
	"slices"

	"github.com/outboxrelay/outbox-relay/internal/admin"
)

// maxExamples bounds Report.Examples.
const maxExamples = 100

// Verdict is what is wrong with an event.
type Verdict string

// The verdicts.
const (
	Lost      Verdict = "lost"
	Repeated  Verdict = "repeated"
	Altered   Verdict = "altered"
	Reordered Verdict = "reordered"
)

// Problem is one verdict on one event.
type Problem struct {
	Verdict Verdict `json:"verdict"`
	ID      int64   `json:"id"`
	Topic   string  `json:"topic"`
	// Partition and Offset place the record. Both are -1 for a lost event.
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Report is the outcome. Its JSON names are a contract.
type Report struct {
	OK bool `json:"ok"`
	// Events is the number of published events that were compared.
	Events int64 `json:"events"`
	Topics int   `json:"topics"`

	Lost int64 `json:"lost"`
	// Repeated counts the copies after the first.
	Repeated  int64 `json:"repeated"`
	Altered   int64 `json:"altered"`
	Reordered int64 `json:"reordered"`
	// Examples are the problems with the lowest ids.
	Examples    []Problem `json:"examples"`
	FirstLostID int64     `json:"first_lost_id"`
	LastLostID  int64     `json:"last_lost_id"`

	// These events have no original record, for a good reason.
	Compacted int64 `json:"compacted"`
	Expired   int64 `json:"expired"`
	Restored  int64 `json:"restored"` // a replay's copy is there

	// Overlapping events follow one with a higher id, as they may if the two transactions overlapped.
	Overlapping int64         `json:"overlapping"`
	Skipped     admin.Skipped `json:"skipped"`
	// ReplayedRecords and OtherRecords are not originals of the compared events.
	ReplayedRecords int64 `json:"replayed_records"`
	OtherRecords    int64 `json:"other_records"`
	// Overtaken is true if retention removed events before they could be compared.
	Overtaken bool `json:"overtaken"`
	// HistoryChanged is true if there was a fork since the oldest event, which explains repeats.
	HistoryChanged bool `json:"history_changed"`
}

func (r *Report) add(p Problem) {
	switch p.Verdict {
	case Lost:
		r.Lost++
		r.FirstLostID, r.LastLostID = min(cmp.Or(r.FirstLostID, p.ID), p.ID), max(r.LastLostID, p.ID)
		p.Partition, p.Offset = -1, -1
	case Repeated:
		r.Repeated++
	case Altered:
		r.Altered++
	case Reordered:
		r.Reordered++
	}
	if r.Examples = append(r.Examples, p); len(r.Examples) == 2*maxExamples {
		r.trimExamples()
	}
}

func (r *Report) trimExamples() {
	slices.SortStableFunc(r.Examples, func(a, b Problem) int { return cmp.Compare(a.ID, b.ID) })
	r.Examples = r.Examples[:min(len(r.Examples), maxExamples)]
}
