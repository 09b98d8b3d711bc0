package dedupe

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sharedLockTimeout is how long a batch of several records waits for a lock.
// Such batches can deadlock where single records never would, and Postgres
// takes a second to notice. A record that runs alone waits as usual.
const sharedLockTimeout = 200 * time.Millisecond

// batch is one attempt at one transaction.
type batch struct {
	partition *partition
	records   []*kgo.Record // markers too

	began       time.Time
	reached     int         // how many of records are dealt with
	culprit     *kgo.Record // the record at which the batch failed
	finished    bool        // only the commit was left
	counts      Commit
	leaderEpoch int32
	passed      *milestone
}

// run takes no more records once stop has ended, and gives up when ctx does.
func (b *batch) run(ctx, stop context.Context) error {
	p, s := b.partition, b.partition.session
	b.counts = Commit{Topic: p.topic, Partition: p.partition, NextOffset: p.next.Load()}
	b.leaderEpoch = p.leaderEpoch
	digests, err := b.digests()
	if err != nil {
		return err
	}
	limit := s.Timeout + batchTime + requestTimeout
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return inTx(ctx, s.pool, limit, func(tx pgx.Tx) error {
		free, err := b.claim(ctx, tx, digests)
		if err != nil {
			return err
		}
		if err := b.apply(ctx, stop, tx, digests, free); err != nil {
			return err
		}
		return b.finish(ctx, tx, slices.Collect(maps.Keys(free)))
	})
}

// refused reports whether Postgres turned the batch down, as opposed to being
// out of reach: a lock conflict, or a deferred constraint at the commit.
func (b *batch) refused(err error) bool {
	return isContention(err) || b.finished && isRejection(err)
}

// digests has an element for each record, null for those without a key.
func (b *batch) digests() ([]pgtype.UUID, error) {
	s := b.partition.session
	digests := make([]pgtype.UUID, len(b.records))
	for i, rec := range b.records {
		if rec.Attrs.IsControl() {
			continue
		}
		id, err := s.identity(rec)
		if err != nil {
			b.culprit, b.reached = rec, i
			return nil, err
		}
		if id.known() {
			digests[i] = pgtype.UUID{Bytes: id.digest(s.Group, rec.Topic), Valid: true}
		}
	}
	return digests, nil
}

// claim passes the fence, and returns the digests that nobody had claimed.
func (b *batch) claim(ctx context.Context, tx pgx.Tx, digests []pgtype.UUID) (map[pgtype.UUID]bool, error) {
	p := b.partition
	var lockTimeout time.Duration
	if countData(b.records) > 1 {
		lockTimeout = sharedLockTimeout
	}
	wanted := slices.DeleteFunc(slices.Clone(digests), func(d pgtype.UUID) bool { return !d.Valid })
	var claimed []pgtype.UUID
	err := tx.QueryRow(ctx, `SELECT inbox.begin_batch($1, $2, $3, $4, $5)`,
		p.id, p.owner, p.next.Load(), wanted, lockTimeout.Milliseconds(),
	).Scan(&claimed)
	if err != nil {
		return nil, err
	}
	if claimed == nil {
		return nil, errFenced
	}
	free := make(map[pgtype.UUID]bool, len(claimed))
	for _, digest := range claimed {
		free[digest] = true
	}
	return free, nil
}

// apply deals with records until time is up, and takes their digests out of free.
func (b *batch) apply(ctx, stop context.Context, tx pgx.Tx, digests []pgtype.UUID, free map[pgtype.UUID]bool) error {
	p, s := b.partition, b.partition.session
	b.began = time.Now()
	ctx, cancel := context.WithTimeout(ctx, s.Timeout+batchTime)
	defer cancel()
	for i, rec := range b.records {
		switch {
		case rec.Attrs.IsControl():
		case digests[i].Valid && !free[digests[i]]:
			b.counts.Duplicates++
		case b.counts.Handled > 0 && (time.Since(b.began) >= batchTime || stop.Err() != nil):
			return nil
		case p.condemned != nil && p.condemned.offset == rec.Offset:
			if err := storeDeadLetter(ctx, tx, s.Group, rec, p.condemned.cause); err != nil {
				return err
			}
			b.counts.DeadLetters++
		default:
			if err := s.handle.run(ctx, tx, s.Group, rec); err != nil {
				b.culprit = rec
				return err
			}
			b.counts.Handled++
		}
		delete(free, digests[i])
		b.reached, b.counts.NextOffset, b.leaderEpoch = i+1, rec.Offset+1, rec.LeaderEpoch
	}
	return nil
}

func (b *batch) finish(ctx context.Context, tx pgx.Tx, unreached []pgtype.UUID) error {
	var behind pgtype.Int8
	if m := b.partition.milestone.Load(); m != nil && b.counts.NextOffset >= m.end {
		b.passed, behind = m, pgtype.Int8{Int64: time.Since(m.at).Milliseconds(), Valid: true}
	}
	_, err := tx.Exec(ctx, `SELECT inbox.finish_batch($1, $2, $3, $4, $5)`,
		b.partition.id, b.counts.NextOffset, b.leaderEpoch, unreached, behind)
	b.finished = err == nil
	return err
}
