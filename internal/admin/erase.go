package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/pgstore"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

var countUnpublishedSQL = sqlfiles.Statement("admin/count_unpublished")

// Erasure says whose data to remove.
type Erasure struct {
	Topic string
	Key   []byte
	// Unpublished also drops the events that Kafka does not have yet.
	Unpublished bool
	DryRun      bool
}

// EraseReport counts the events of the topic and key.
type EraseReport struct {
	DryRun bool `json:"dry_run"`
	// Refused is true if nothing was erased, because some events are unpublished.
	Refused bool `json:"refused"`
	// Finished are the retained events that were published or discarded.
	Finished  int64 `json:"finished"`
	Queued    int64 `json:"queued"`
	Parked    int64 `json:"parked"`
	Scheduled int64 `json:"scheduled"`
}

// Erase blanks what the outbox keeps of one topic and key. Events that are
// committed after it has begun may stay. If it fails, it can be run again.
func Erase(ctx context.Context, pool *pgxpool.Pool, e Erasure, progress Progress) (report EraseReport, err error) {
	report.DryRun = e.DryRun
	if err := report.countUnpublished(ctx, pool, e); err != nil {
		return report, err
	}
	if report.Queued+report.Parked+report.Scheduled > 0 && !e.Unpublished {
		report.Refused = true
		return report, nil
	}

	dropping := e.Unpublished && !e.DryRun
	if dropping {
		if report.Scheduled, err = change[int64](ctx, pool, "SELECT outbox.erase_scheduled($1, $2)", e.Topic, e.Key); err != nil {
			return report, err
		}
	}
	if err := report.eraseRing(ctx, pool, e, progress); err != nil {
		return report, err
	}
	if dropping {
		report.Parked, err = change[int64](ctx, pool, "SELECT outbox.erase_parked($1, $2)", e.Topic, e.Key)
	}
	return report, err
}

// countUnpublished gives a working relay a moment: a tombstone is often enqueued just before an erasure.
func (r *EraseReport) countUnpublished(ctx context.Context, pool *pgxpool.Pool, e Erasure) error {
	for deadline := time.Now().Add(settleWithin); ; time.Sleep(pollEvery) {
		_, err := pgstore.One(ctx, pool, func(row pgx.CollectableRow) (*EraseReport, error) {
			return r, row.Scan(&r.Queued, &r.Parked, &r.Scheduled)
		}, countUnpublishedSQL, e.Topic, e.Key)
		if err != nil || r.Queued == 0 || e.Unpublished || time.Now().After(deadline) {
			return err
		}
		if status, err := Status(ctx, pool); err != nil || status.Activity != "publishing" {
			return err
		}
	}
}

func (r *EraseReport) eraseRing(ctx context.Context, pool *pgxpool.Pool, e Erasure, progress Progress) error {
	walk, err := StartWalk(ctx, pool, Filter{Topics: []string{e.Topic}, Key: e.Key})
	if err != nil {
		return err
	}
	r.Queued = 0
	return walk.Each(ctx, "erasing", progress, func(page []Retained) error {
		var ids []int64
		for _, event := range page {
			switch {
			case event.Fate != Pending && event.Fate != IsParked:
				r.Finished++
			case !e.Unpublished:
				continue
			case event.Fate == Pending:
				r.Queued++
			}
			ids = append(ids, event.ID)
		}
		if ids == nil || e.DryRun {
			return nil
		}
		_, err := change[int64](ctx, pool, "SELECT outbox.erase_retained($1, $2, $3)", e.Topic, e.Key, ids)
		return err
	})
}
