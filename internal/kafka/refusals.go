package kafka

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// refusalKind is a set of the ways in which Kafka refuses a record for good. All other errors are outages.
type refusalKind uint8

const (
	denied refusalKind = 1 << iota
	tooLarge
	invalid
)

func kindOf(err error) refusalKind {
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return denied
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return tooLarge
	case errors.Is(err, kerr.InvalidRecord):
		return invalid
	}
	return 0
}

func (k refusalKind) reason(topic string, keyless bool) string {
	switch {
	case k == denied:
		return fmt.Sprintf("the relay is not authorised to write to the topic %q", topic)
	case k == tooLarge:
		return fmt.Sprintf("an event is too large for the topic %q (max.message.bytes)", topic)
	case keyless:
		return fmt.Sprintf("an event without a key is invalid for the topic %q (a compacted topic needs keys)", topic)
	}
	return fmt.Sprintf("an event is invalid for the topic %q", topic)
}

// verdictLife is how long one refusal stands for other events like it.
const verdictLife = 5 * time.Second

// refusals is what sessions have learnt from Kafka. A failed transaction only
// raises doubts about a topic; an event is blamed once it, or one like it, has been refused alone.
type refusals struct {
	doubts    map[string]*doubts
	missing   map[string]bool // topics that have been waited for once
	rechecked time.Time
	screening []*doubts
}

// doubts are about one topic. A zero time means no doubt of that kind, a
// fresh one a verdict, and any other that the next such event must be tried.
type doubts struct {
	denied       time.Time
	keyless      time.Time
	keylessTaken bool

	batchLimit int32 // a guess at max.message.bytes, lowered until batches get through
	fits       int32 // the largest event known to be taken
	tooLarge   int32 // the smallest one known to be refused,
	measured   time.Time

	screen  bool           // try every event, until a transaction commits
	invalid map[int64]bool // events that were refused for no cause that we know
}

var untested = time.Unix(1, 0)

func newRefusals() *refusals {
	return &refusals{doubts: map[string]*doubts{}, missing: map[string]bool{}}
}

func (r *refusals) fresh(verdict time.Time) bool {
	return verdict.After(r.rechecked) && time.Since(verdict) < verdictLife
}

func (r *refusals) about(topic string) *doubts {
	if r.doubts[topic] == nil {
		r.doubts[topic] = &doubts{batchLimit: DefaultBatchLimit, invalid: map[int64]bool{}}
	}
	return r.doubts[topic]
}

// suspect raises doubts after a topic's records failed in batches of up to limit bytes. It reports whether Kafka refused any.
func (r *refusals) suspect(topic string, failed rejection, limit int32) bool {
	if failed.kinds == 0 {
		return false
	}
	d := r.about(topic)
	if failed.kinds&denied != 0 {
		d.denied = untested
	}
	if failed.kinds&tooLarge != 0 {
		d.batchLimit, d.fits = int32(min(int64(d.batchLimit), int64(limit), failed.bytes)/2), 0
	}
	if failed.kinds&invalid != 0 {
		// The usual cause is a missing key. If that has been ruled out, any event may be to blame.
		if !failed.keyless || d.keylessTaken {
			d.screen, r.screening = true, append(r.screening, d)
		}
		d.keyless = untested
	}
	return true
}

func (r *refusals) committed() {
	for _, d := range r.screening {
		d.screen = false
	}
	r.screening = nil
}

// verdict returns how Kafka refuses an event, if that is known, or else whether the event must be tried.
func (r *refusals) verdict(d *doubts, id int64, keyless bool, size int32) (kind refusalKind, try bool) {
	switch {
	case r.fresh(d.denied):
		return denied, false
	case keyless && r.fresh(d.keyless):
		return invalid, false
	case size >= d.tooLarge && r.fresh(d.measured):
		return tooLarge, false
	}
	return 0, !d.denied.IsZero() || keyless && !d.keyless.IsZero() || size > max(d.batchLimit, d.fits) || d.screen || d.invalid[id]
}

// record notes how Kafka answered an event that was sent alone. A kind of 0 means that it took it.
func (d *doubts) record(kind refusalKind, id int64, keyless bool, size int32) {
	if d.denied = (time.Time{}); kind == denied {
		d.denied = time.Now()
	}
	switch {
	case kind == tooLarge:
		d.tooLarge, d.measured = size, time.Now()
		d.fits, d.batchLimit = min(d.fits, size-1), min(d.batchLimit, size-1)
	case kind == invalid && keyless:
		d.keyless, d.keylessTaken = time.Now(), false
	case kind == invalid:
		d.invalid[id] = true
	case kind == 0:
		d.fits = max(d.fits, size)
		delete(d.invalid, id)
		if keyless {
			d.keyless, d.keylessTaken = time.Time{}, true
		}
	}
}
