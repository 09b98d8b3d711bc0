package simulation

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// transaction is the truth about what an application wrote, and what has become of it.
type transaction struct {
	number                  int
	origin                  *database
	events                  []*row // nil unless it committed
	enqueuedAt, committedAt int64

	delivered                  int // events that consumers have seen
	refused, parked, discarded bool
	mayRepeat                  bool
	lostInKafka, writtenOff    bool
}

func (w *world) newTransaction(db *database) *transaction {
	t := &transaction{number: len(w.transactions) + 1, origin: db}
	w.transactions = append(w.transactions, t)
	return t
}

// An event's UUID is its transaction's number and its place in it.
func (w *world) transactionOf(e *cursor.Event) *transaction {
	return w.transactions[binary.BigEndian.Uint32(e.UUID[:])-1]
}

func placeOf(e *cursor.Event) int { return int(binary.BigEndian.Uint32(e.UUID[4:])) }

func (t *transaction) published() bool { return t.delivered == len(t.events) }

func (t *transaction) sharesKeyWith(other *transaction) bool {
	return slices.ContainsFunc(t.events, func(a *row) bool {
		return a.Key != nil && slices.ContainsFunc(other.events, func(b *row) bool {
			return b.Key != nil && a.Topic == b.Topic && bytes.Equal(a.Key, b.Key)
		})
	})
}

// breach is a kind of broken promise.
type breach string

const (
	lost          breach = "lost"
	repeated      breach = "repeated"
	split         breach = "split"
	reordered     breach = "reordered"
	corrupted     breach = "corrupted"
	unreported    breach = "repeated without a report"
	resurrected   breach = "published although discarded"
	truncatedSoon breach = "truncated before it was published"
	parkedInVain  breach = "parked without cause"
	falseAlarm    breach = "false alarm"
	stuck         breach = "stuck"
)

// fail keeps the first breach, of which later ones may be only effects.
func (w *world) fail(what breach, format string, args ...any) {
	if w.breach == "" {
		w.breach, w.detail = what, fmt.Sprintf(format, args...)
		w.logf("%s: %s", what, w.detail)
	}
}

// checkWhole checks that a Kafka transaction holds only whole Postgres transactions.
func (w *world) checkWhole(events []cursor.Event) {
	counts := map[*transaction]int{}
	for i := range events {
		counts[w.transactionOf(&events[i])]++
	}
	for i := range events {
		if t := w.transactionOf(&events[i]); counts[t] < len(t.events) {
			w.fail(split, "a commit has %d of the %d events of T%d", counts[t], len(t.events), t.number)
		}
	}
}

// deliver shows events to consumers. Order is judged by first deliveries, since consumers drop repeats.
func (w *world) deliver(events []cursor.Event) {
	for i := range events {
		t, place := w.transactionOf(&events[i]), placeOf(&events[i])
		if place == 0 {
			w.logf("T%d is delivered", t.number)
		}
		switch {
		case place < t.delivered:
			w.count(allowedRepeat)
			if !t.mayRepeat && !w.config.AtLeastOnce {
				w.fail(repeated, "event %d of T%d", place, t.number)
			}
			continue
		case place > t.delivered:
			w.fail(reordered, "event %d of T%d came before event %d", place, t.number, t.delivered)
		case t.discarded && !w.postgresWentBack() && !w.config.AtLeastOnce:
			w.fail(resurrected, "T%d", t.number)
		case place == 0:
			w.checkOrder(t)
		}
		t.delivered++
	}
}

// checkOrder is stricter than the contract: it treats all topics as one partition.
func (w *world) checkOrder(t *transaction) {
	for _, earlier := range t.origin.committed {
		if earlier.committedAt > t.enqueuedAt || earlier.published() || earlier.discarded || earlier.writtenOff {
			continue
		}
		if !earlier.parked || earlier.sharesKeyWith(t) {
			w.fail(reordered, "T%d overtook T%d (parked: %v)", t.number, earlier.number, earlier.parked)
		}
		w.count(overtaken)
	}
}

// checkParking checks that Kafka has refused a transaction, or that it has one to wait for.
func (w *world) checkParking(p parkedTransaction) {
	t := w.transactionOf(&p.rows[0].Event)
	w.logf("T%d is parked behind %d: %s", t.number, p.Behind, p.Reason)
	if p.Behind == 0 {
		w.count(parked)
		if !t.refused && !w.wasTooSlow {
			w.fail(parkedInVain, "Kafka never refused T%d: %s", t.number, p.Reason)
		}
	} else {
		w.count(parkedBehind)
		if !slices.ContainsFunc(w.transactions, func(other *transaction) bool { return other != t && other.parked && other.sharesKeyWith(t) }) {
			w.fail(parkedInVain, "T%d shares no key with a parked transaction", t.number)
		}
	}
	t.parked = true
}

func (w *world) checkTruncation(db *database, rows []*row) {
	w.count(truncated)
	copies := db.parkedRows()
	for _, r := range rows {
		if t := w.transactionOf(&r.Event); !t.published() && !t.discarded && !t.lostInKafka && !slices.Contains(copies, r) {
			w.fail(truncatedSoon, "T%d", t.number)
		}
	}
}

// allowRepeats excuses what a database has not recorded as published.
func (w *world) allowRepeats(db *database) {
	for _, r := range slices.Concat(db.pending(), db.parkedRows()) {
		w.transactionOf(&r.Event).mayRepeat = true
	}
}

func (w *world) noteFork(db *database) {
	w.count(forked)
	switch w.rewritten {
	case "":
		w.fail(falseAlarm, "a fork, although history has not changed")
	case clone:
		// For the original, history changes only when its clone publishes.
		w.allowRepeats(db)
	}
}

func (w *world) checkStop(relay string, err error) {
	w.logf("%s stops: %v", relay, err)
	w.count(stopped)
	if w.rewritten == "" || w.postgresWentBack() {
		w.fail(falseAlarm, "%s stopped: %v", relay, err)
	}
}

// unfinishedWork names something that a relay could do under Kafka's present rules, and has not done.
func (w *world) unfinishedWork(db *database) string {
	var earlier []*transaction
	for _, p := range db.parked {
		t := w.transactionOf(&p.rows[0].Event)
		refused := slices.ContainsFunc(p.rows, func(r *row) bool { return w.kafka.rules[r.Topic].refusal(&r.Event) != "" })
		// Reading its pages takes time too.
		slow := w.kafka.perEvent > 0 && time.Duration(p.Events)*(w.kafka.perEvent+2*w.maxLatency) > longestTimeout*3/4
		if !refused && !slow && !slices.ContainsFunc(earlier, t.sharesKeyWith) {
			return fmt.Sprintf("T%d is still parked: %s", t.number, p.Reason)
		}
		earlier = append(earlier, t)
	}
	if int64(len(db.parkedRows())) >= w.config.MaxParkedEvents {
		w.count(stalled)
	} else if rows := db.pending(); len(rows) > 0 {
		return fmt.Sprintf("T%d is still pending", w.transactionOf(&rows[0].Event).number)
	}
	return ""
}

// unpublished names a surviving transaction that consumers have not seen.
func (w *world) unpublished(db *database) string {
	for _, t := range db.committed {
		if !t.published() && !t.writtenOff && !slices.Contains(db.discarded, t) {
			return fmt.Sprintf("T%d", t.number)
		}
	}
	return ""
}

// missingReport requires a fork or a repair to have announced any repeat.
func (w *world) missingReport(*database) string {
	if w.counts[allowedRepeat] == 0 || w.config.AtLeastOnce || w.identityLost || w.counts[forked]+w.counts[repaired] > 0 {
		return ""
	}
	return "no relay has noticed the " + string(w.rewritten)
}

func unemptiedRing(db *database) string {
	if len(db.rows) > 0 {
		return fmt.Sprintf("the ring still holds %d rows", len(db.rows))
	}
	return ""
}
