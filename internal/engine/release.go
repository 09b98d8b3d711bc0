package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	firstRetry = time.Second
	lastRetry  = 8 * time.Second
)

func (p *parking) due(requests *Requests) bool {
	return p.holders == nil || requests.ParkedRevision > p.revision || len(p.causes) > 0 && time.Now().After(p.retryAt)
}

// retryParked asks Kafka about each cause, and goes through all parked transactions only if an answer has changed.
func (t *term) retryParked(ctx context.Context, requests *Requests) error {
	if err := t.commitOpen(ctx); err != nil {
		return err
	}
	p := &t.parking
	asked := requests.ParkedRevision > p.revision
	changed := asked || p.holders == nil
	t.session.Recheck()
	if !changed {
		var err error
		if changed, err = t.anyCauseChanged(ctx); err != nil {
			return err
		}
	}
	if changed {
		*p = parking{holders: map[uint64]int64{}, causes: map[string]cause{}, revision: max(p.revision, requests.ParkedRevision)}
		t.retried = p.revision
		if err := t.releaseAll(ctx, asked); err != nil {
			return err
		}
	}
	p.backoff = min(max(2*p.backoff, firstRetry), lastRetry)
	p.retryAt = time.Now().Add(p.backoff)
	return nil
}

func (t *term) anyCauseChanged(ctx context.Context) (bool, error) {
	var samples []Parked
	for _, c := range t.parking.causes {
		samples = append(samples, c.Parked)
	}
	slices.SortFunc(samples, func(a, b Parked) int { return cmp.Compare(a.LastID, b.LastID) })
	for len(samples) > 0 {
		transactions, err := t.loadParked(ctx, samples)
		if err == nil {
			err = t.session.LookUp(ctx, eventsOf(&transactions))
		}
		if err != nil {
			return false, err
		}
		for i := range transactions {
			itself := transactions[i : i+1]
			reason, size, err := t.refusal(ctx, ParkedCopies, &transactions[i], samples[i].Reason, eventsOf(&itself))
			if reason != samples[i].Reason || size != t.parking.causes[reason].size || err != nil {
				return true, err
			}
		}
		samples = samples[len(transactions):]
	}
	return false, nil
}

// releaseAll publishes, oldest first, each parked transaction that nothing holds back any more.
func (t *term) releaseAll(ctx context.Context, asked bool) error {
	var released int
	var last Parked
	var page []Parked
	for {
		if len(page) == 0 {
			var err error
			if page, err = t.store.ListParked(ctx, last, t.config.Batch.Rows); err != nil {
				return err
			} else if len(page) == 0 {
				break
			}
			last = page[len(page)-1]
		}
		transactions, err := t.loadParked(ctx, page)
		if err != nil {
			return err
		}
		before := page[:len(transactions)]
		page = page[len(transactions):]
		if asked {
			if err := t.forgive(ctx, before); err != nil {
				return err
			}
		}
		free, held, err := t.sift(ctx, ParkedCopies, transactions, before)
		if err == nil {
			err = t.explain(ctx, before, held)
		}
		if err == nil {
			err = t.release(ctx, free)
		}
		if err != nil {
			return err
		}
		released += len(free)
	}
	t.update(func(s *Stats) { s.ParkedEvents = t.parking.events })
	if released > 0 {
		t.config.Logger.Info("released parked transactions", "count", released)
	}
	return nil
}

// loadParked returns the first of the parked transactions: a batch's worth, or one too large to hold.
func (t *term) loadParked(ctx context.Context, parked []Parked) ([]cursor.Transaction, error) {
	var transactions []cursor.Transaction
	var events, bytes int64
	for _, p := range parked {
		events, bytes = events+p.Events, bytes+p.Bytes
		if len(transactions) > 0 && (events > int64(t.config.Batch.Rows) || bytes > t.config.Batch.Bytes ||
			t.patience.timeout > 0) {
			break
		}
		transactions = append(transactions, cursor.Transaction{Span: p.Span})
	}
	return transactions, load(ctx, t.store, ParkedCopies, transactions, t.config.Batch)
}

// explain stores the reasons that have changed. held is a subsequence of before.
func (t *term) explain(ctx context.Context, before, held []Parked) error {
	var changed []Parked
	for _, was := range before {
		if len(held) > 0 && held[0].LastID == was.LastID {
			if held[0].Reason != was.Reason || held[0].Behind != was.Behind {
				changed = append(changed, held[0])
			}
			held = held[1:]
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return t.store.ExplainParked(ctx, t.lease, changed)
}

func (t *term) release(ctx context.Context, transactions []cursor.Transaction) error {
	if len(transactions) == 0 {
		return nil
	}
	ids := make([]int64, len(transactions))
	for i := range transactions {
		ids[i] = transactions[i].LastID
	}
	if err := t.store.BeginRelease(ctx, t.nextIntent(), t.parking.revision, ids); err != nil {
		return err
	}
	t.open.oldest = time.UnixMicro(transactions[0].Tx.CreatedAt)
	if err := t.send(ctx, ParkedCopies, transactions); err != nil {
		return err
	}
	return t.commitIntent(ctx)
}
