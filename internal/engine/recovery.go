package engine

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/google/uuid"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

const (
	repairCheckpoint = "run `relay repair checkpoint` to go on from the position that Postgres recorded"
	findLosses       = ", then `relay verify` to find any events that Kafka lacks"
)

// recover finds the checkpoint to go on from, and brings the database in line with it.
func (t *term) recover(ctx context.Context) error {
	identity, established, err := t.chooseIdentity()
	if err != nil {
		return err
	}
	t.session, err = t.broker.Open(ctx, Producer{
		Identity: identity, Source: t.state.Source, Timeout: max(t.config.TransactionTimeout, t.patience.timeout)})
	if err != nil {
		return err
	}
	identity.Cluster = t.session.Cluster()

	t.committed = t.state.Mirror
	stored := Identity{Name: identity.Name, Cluster: identity.Cluster}
	if established {
		if t.committed, err = t.findCheckpoint(ctx); err != nil {
			return err
		}
		stored = identity
	}
	if err := t.settle(ctx, stored); err != nil {
		return err
	}
	if stranded, err := t.store.CountStranded(ctx); err != nil {
		return err
	} else if stranded > 0 {
		return &Fault{Final: true, Remedy: "run `relay repair ids` to renumber them",
			Err: fmt.Errorf("%d unpublished events have ids at or below the last relayed one, because the sequence outbox.event_id was set back", stranded)}
	}
	t.position = t.committed.Cursor

	if !established && !t.config.AtLeastOnce {
		// An empty checkpoint comes first, so that from the first event on a missing one means loss.
		t.committed = t.nextCheckpoint()
		if err := t.session.Commit(ctx, t.committed); err != nil {
			return err
		}
		t.candidate = uuid.Nil
		if err := t.settle(ctx, identity); err != nil {
			return err
		}
	}

	if established && t.Stats().Fencings > 0 {
		// A database and its clone fence each other until one has committed its mark, which a slow batch may never do.
		t.committed = t.nextCheckpoint()
		if err := t.session.Commit(ctx, t.committed); err != nil {
			return err
		}
		t.toMirror.Store(new(t.committed))
	}

	t.startReading()
	requests, err := t.renew(ctx, nil)
	// An operator's retry may have come between two terms.
	t.parking.revision = min(requests.ParkedRevision, t.retried)
	t.update(func(s *Stats) { s.LastID = t.position.LastID })
	if err == nil {
		t.retried = t.parking.revision
		t.announce("leading", "name", identity.Name, "identity", identity.ID, "last_id", t.position.LastID)
	}
	return err
}

func (t *term) settle(ctx context.Context, as Identity) error {
	t.mark = uuid.New()
	return t.store.Settle(ctx, t.lease, t.committed, t.mark, as)
}

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// DefaultName is the name of a relay that was given none, in a database that has never published.
func DefaultName(database string) string { return notInTopicName.ReplaceAllString(database, "_") }

// chooseIdentity also reports whether Kafka must hold a checkpoint of that identity.
func (t *term) chooseIdentity() (identity Identity, established bool, err error) {
	stored := t.state.Identity
	name := cmp.Or(t.config.Name, stored.Name, DefaultName(t.state.Database))
	switch {
	case t.config.AtLeastOnce:
		return Identity{Name: name}, false, nil
	case stored.ID == uuid.Nil:
		t.candidate = cmp.Or(t.candidate, uuid.New())
		return Identity{Name: name, ID: t.candidate}, false, nil
	case name != stored.Name:
		return identity, false, &Fault{Final: true,
			Err:    fmt.Errorf("this database has published under the name %q, not %q", stored.Name, name),
			Remedy: "keep that name, or " + repairCheckpoint}
	}
	return stored, true, nil
}

// findCheckpoint reads the checkpoint, and checks that it and the database describe one history.
func (t *term) findCheckpoint(ctx context.Context) (cursor.Checkpoint, error) {
	mirror := t.state.Mirror
	found, err := t.session.LastCheckpoint(ctx)
	if err != nil {
		return mirror, err
	}
	if found == nil {
		return mirror, &Fault{Final: true, Remedy: repairCheckpoint + findLosses,
			Err: fmt.Errorf("this database has published up to id %d, but Kafka has no checkpoint of it: the checkpoint topic was deleted or emptied", mirror.LastID)}
	}
	marked := slices.Contains(t.state.Marks, found.Mark)
	anchored, err := t.store.HasAnchor(ctx, found.Cursor)
	if err != nil {
		return mirror, err
	}

	// The mirror only ever held what Kafka had committed, so a lower counter is Kafka's loss.
	// Such a checkpoint may be older than the marks, or its anchor than the retention.
	if found.Counter < mirror.Counter {
		if found.Counter < t.state.OldestCounter || found.LastID > mirror.LastID || !marked && !anchored {
			return mirror, &Fault{Final: true, Remedy: repairCheckpoint + findLosses,
				Err: fmt.Errorf("commits were lost in Kafka: its checkpoint is at id %d but events up to id %d were published, and some of them are no longer kept", found.LastID, mirror.LastID)}
		}
		t.config.Logger.Warn("Kafka lost commits; publishing their events again", "from_id", found.LastID, "to_id", mirror.LastID)
		return *found, nil
	}

	if marked && anchored {
		return *found, nil
	}
	if err := t.store.Fork(ctx, t.lease); err != nil {
		return mirror, err
	}
	t.update(func(s *Stats) { s.Forks++ })
	t.config.Logger.Warn("history changed",
		"cause", "the database lacks commits that the checkpoint describes: it lost them in a failover or restore, or a clone of it has published",
		"effect", "going on under a new identity; events after last_id may repeat, with their idempotency keys",
		"last_id", mirror.LastID, "checkpoint_last_id", found.LastID)
	return mirror, fmt.Errorf("%w: history forked", ErrRestart)
}
