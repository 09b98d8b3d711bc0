package engine

import (
	"context"
	"errors"
	"hash/maphash"
	"iter"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const behindReason = "it shares a topic and key with an earlier parked transaction"

// parking is what the relay knows of the parked transactions. Each term rebuilds it from the table.
type parking struct {
	// holders maps a hash of topic and key to the first parked transaction that has them.
	// A collision only parks a transaction until the other one goes.
	holders map[uint64]int64
	// causes has, for each refusal, the transaction most likely to show that it is over.
	causes   map[string]cause
	events   int64
	unlogged []Parked // the first of each new cause

	revision int64
	retryAt  time.Time
	backoff  time.Duration
}

type cause struct {
	Parked
	size int32 // of the refused event
}

var keySeed = maphash.MakeSeed()

func keyHash(e *cursor.Event) uint64 {
	return maphash.String(keySeed, e.Topic)*31 + maphash.Bytes(keySeed, e.Key)
}

// sift splits transactions into those that can be published and those that
// must be, or stay, parked. It records the latter. before, if not nil, says
// why each was parked so far. The result reuses transactions.
func (t *term) sift(ctx context.Context, table Table, transactions []cursor.Transaction, before []Parked) (free []cursor.Transaction, held []Parked, err error) {
	if len(transactions) == 0 {
		return nil, nil, nil
	}
	if err := t.session.LookUp(ctx, eventsOf(&transactions)); err != nil {
		return nil, nil, err
	}
	free = transactions[:0]
	earlier := eventsOf(&free)
	for i, transaction := range transactions {
		var lastReason string
		if before != nil {
			lastReason = before[i].Reason
		}
		free = append(free, transaction)
		verdict := cause{Parked: Parked{Span: transaction.Span, Reason: behindReason}}
		if verdict.Behind, err = t.holder(ctx, table, &transaction); err == nil && verdict.Behind == 0 {
			verdict.Reason, verdict.size, err = t.refusal(ctx, table, &transaction, lastReason, earlier)
		}
		if err == nil && verdict.Reason != "" {
			free, held = free[:len(free)-1], append(held, verdict.Parked)
			err = t.remember(ctx, table, &transaction, verdict)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return free, held, nil
}

// holder returns a parked transaction that shares a topic and key with this one, or 0.
func (t *term) holder(ctx context.Context, table Table, transaction *cursor.Transaction) (id int64, err error) {
	if len(t.parking.holders) == 0 {
		return 0, nil
	}
	err = t.pages(ctx, table, transaction, func(rows []cursor.Event) (bool, error) {
		for i := 0; i < len(rows) && id == 0; i++ {
			if rows[i].Key != nil {
				id = t.parking.holders[keyHash(&rows[i])]
			}
		}
		return id == 0, nil
	})
	return id, err
}

// refusal says why Kafka will not take a transaction, and how large the event to blame is.
func (t *term) refusal(ctx context.Context, table Table, transaction *cursor.Transaction, lastReason string,
	earlier iter.Seq[*cursor.Event]) (reason string, size int32, err error) {
	if reason, err = t.outlasts(ctx, table, transaction.LastID, lastReason); reason != "" || err != nil {
		return reason, 0, err
	}
	var stranded error // no reason to wait, if the transaction is to be parked anyway
	err = t.pages(ctx, table, transaction, func(rows []cursor.Event) (more bool, err error) {
		if transaction.Rows == nil {
			err = t.session.LookUp(ctx, eventsOf(&[]cursor.Transaction{{Rows: rows}}))
		}
		for i := 0; i < len(rows) && reason == "" && err == nil; i++ {
			if size = rows[i].Size; !rows[i].Erased() {
				reason, err = t.session.Refusal(ctx, &rows[i], earlier)
			}
			if errors.Is(err, ErrNoLeader) {
				stranded, err = err, nil
			}
		}
		return reason == "", err
	})
	if reason == "" && err == nil {
		err = stranded
	}
	return reason, size, err
}

func (t *term) remember(ctx context.Context, table Table, transaction *cursor.Transaction, verdict cause) error {
	p := &t.parking
	p.events += transaction.Events
	if known, ok := p.causes[verdict.Reason]; verdict.Behind == 0 && (!ok || verdict.size < known.size) {
		p.causes[verdict.Reason] = verdict
		if !ok && table == Ring {
			p.unlogged = append(p.unlogged, verdict.Parked)
			if p.backoff = firstRetry; len(p.causes) == 1 {
				p.retryAt = time.Now().Add(firstRetry)
			}
		}
	}
	return t.pages(ctx, table, transaction, func(rows []cursor.Event) (bool, error) {
		for i := range rows {
			if hash := keyHash(&rows[i]); rows[i].Key != nil && p.holders[hash] == 0 {
				p.holders[hash] = transaction.LastID
			}
		}
		return true, nil
	})
}

// eventsOf yields the events, not erased, that *transactions holds in memory at the time.
func eventsOf(transactions *[]cursor.Transaction) iter.Seq[*cursor.Event] {
	return func(yield func(*cursor.Event) bool) {
		for i := range *transactions {
			rows := (*transactions)[i].Rows
			for j := range rows {
				if !rows[j].Erased() && !yield(&rows[j]) {
					return
				}
			}
		}
	}
}
