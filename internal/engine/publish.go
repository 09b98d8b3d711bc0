package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// openTransaction sums up what has been sent since the last commit.
type openTransaction struct {
	sending       bool
	since         time.Time
	oldest        time.Time // when the first of its events was written, by this machine's clock
	events, bytes int64
	largest       cursor.Span
}

// publish sends a window's transactions, apart from those that it has to park. It commits if it parks any.
func (t *term) publish(ctx context.Context, w *window) error {
	for i := range w.transactions {
		if w.transactions[i].Rows == nil {
			// One that is streamed gets the whole of a timeout.
			if err := t.commitOpen(ctx); err != nil {
				return err
			}
			break
		}
	}
	free, held, err := t.sift(ctx, Ring, w.transactions, nil)
	if errors.Is(err, ErrNoLeader) || errors.Is(err, ErrRestart) {
		// From 4.3 on, Kafka writes no marker to a partition without a leader, and the next
		// one there decides. So an abort can take committed records with it.
		return cmp.Or(t.commitOpen(ctx), err)
	}
	if err != nil {
		return err
	}
	if len(held) > 0 {
		if err := t.commitOpen(ctx); err != nil {
			return err
		}
		if err := t.store.Park(ctx, t.nextIntent(), held); err != nil {
			return err
		}
	}
	if len(free) > 0 && !t.open.sending {
		t.open.oldest = w.readAt.Add(time.UnixMicro(free[0].Tx.CreatedAt).Sub(w.next.ReadAt))
	}
	if err := t.send(ctx, Ring, free); err != nil {
		return err
	}
	t.position = w.next
	if len(held) == 0 {
		return nil
	}
	if err := t.commitIntent(ctx); err != nil {
		return err
	}
	for _, p := range t.parking.unlogged {
		t.config.Logger.Warn("parked a transaction", "id", p.LastID, "events", p.Events, "reason", p.Reason)
	}
	t.parking.unlogged = nil
	return nil
}

func (t *term) send(ctx context.Context, table Table, transactions []cursor.Transaction) error {
	open := &t.open
	if len(transactions) > 0 && !open.sending {
		open.sending, open.since = true, time.Now()
	}
	for i := range transactions {
		transaction := &transactions[i]
		open.events += transaction.Events
		open.bytes += transaction.Bytes
		if transaction.Bytes >= open.largest.Bytes {
			open.largest = transaction.Span
		}
		if err := t.pages(ctx, table, transaction, func(rows []cursor.Event) (bool, error) {
			err := t.session.Send(ctx, rows)
			if err == nil && transaction.Rows == nil {
				err = t.session.Dispatch(ctx)
			}
			return true, err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (t *term) nextCheckpoint() cursor.Checkpoint {
	return cursor.Checkpoint{Counter: t.committed.Counter + 1, Mark: t.mark, Cursor: t.position}
}

// nextIntent draws the mark that ties the next checkpoint to a write in Postgres.
func (t *term) nextIntent() Intent {
	intent := Intent{Lease: t.lease, Counter: t.committed.Counter + 1,
		CommittedMark: t.committed.Mark, LastMark: t.mark, NextMark: uuid.New()}
	t.mark = intent.NextMark
	return intent
}

// commitOpen commits if anything has been sent.
func (t *term) commitOpen(ctx context.Context) error {
	if !t.open.sending {
		return nil
	}
	return t.commit(ctx)
}

func (t *term) commit(ctx context.Context) error {
	committed, err := t.commitInKafka(ctx)
	if err != nil {
		return err
	}
	t.toMirror.Store(committed)
	return t.session.Rest(ctx)
}

// commitIntent mirrors at once, which confirms the intent to operators and before the next one replaces its mark.
func (t *term) commitIntent(ctx context.Context) error {
	committed, err := t.commitInKafka(ctx)
	if err != nil {
		return err
	}
	t.update(func(s *Stats) { s.ParkedEvents = t.parking.events })
	_, err = t.renew(ctx, committed)
	t.toMirror.Store(committed)
	if err != nil {
		return err
	}
	return t.session.Rest(ctx)
}

func (t *term) commitInKafka(ctx context.Context) (*cursor.Checkpoint, error) {
	checkpoint := t.nextCheckpoint()
	if err := t.session.Commit(ctx, checkpoint); err != nil {
		return nil, err
	}
	done, now := t.open, time.Now()
	t.committed, t.open, t.flow.lastCommit = checkpoint, openTransaction{}, now
	t.working()
	t.update(func(s *Stats) {
		s.LastID = checkpoint.LastID
		s.Events += done.events
		s.Commits++
	})
	if done.sending && t.config.OnCommit != nil {
		t.config.OnCommit(int(done.events), now.Sub(done.since), now.Sub(done.oldest))
	}
	return &checkpoint, nil
}
