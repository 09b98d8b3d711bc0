package retention

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/cursor"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
)

// A backlog's rows come in the order of their pages, and a few rows in that of their ids. Both must give one window.
func TestEachReadGivesTheSameWindow(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	// Dense ids, then ever more gaps, then one leap, all stored in a shuffled order over the three slots.
	db.Exec(`INSERT INTO outbox.events (id, xid, created_at, uuid, size, slot, topic, key, payload)
		SELECT id, pg_current_xact_id(), now(), gen_random_uuid(), size, n % 3, 't' || n % 2, int8send(id), convert_to(repeat('x', size), 'UTF8')
		FROM generate_series(1, 6000) AS n, LATERAL (SELECT abs(hashint4(n)::bigint) AS luck) AS l,
			LATERAL (SELECT n + (n / 5000) * 1000000000000, luck::int % 200) AS e (id, size)
		WHERE n < 2000 OR luck % 6000 > n - 2000 ORDER BY luck`)
	type row struct{ ID, Size int64 }
	all := rig.Value[[]row](db, `SELECT json_agg(json_build_object('ID', id, 'Size', size) ORDER BY id) FROM outbox.events`)
	store, random := pgstore.New(db.Pool), rand.New(rand.NewPCG(1, 1))
	for range 150 {
		first, limits := random.IntN(len(all)), cursor.Limits{Rows: 1 + random.IntN(1500), Bytes: 1 + random.Int64N(150_000)}
		from := cursor.Cursor{LastID: all[first].ID - 1, Snapshot: snapshotOf(t, db)}
		if first > 0 && random.IntN(2) == 0 {
			from.LastID = all[first-1].ID
		}
		var want []row
		for bytes := int64(0); first+len(want) < len(all) && len(want) < limits.Rows && bytes < limits.Bytes; {
			want = append(want, all[first+len(want)])
			bytes += want[len(want)-1].Size
		}
		backlog, err := store.ReadBacklog(t.Context(), from, limits, false)
		require.NoError(t, err)
		tip, err := store.ReadTip(t.Context(), from, limits)
		require.NoError(t, err)
		require.Equal(t, tip.Window, backlog.Window, "%+v after %d", limits, from.LastID)
		var got []row
		for _, event := range tip.Window {
			got = append(got, row{event.ID, int64(len(event.Payload))})
		}
		require.Equal(t, want, got, "%+v after %d", limits, from.LastID)
		backlog.Recycle()
		tip.Recycle()
	}
}

func TestBacklogKeepsRowsOfTwoSlotsThatShareAnID(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	db.Exec(`INSERT INTO outbox.events (id, xid, created_at, uuid, size, slot, topic, payload)
		SELECT id, pg_current_xact_id(), now(), gen_random_uuid(), 1, slot, 't', ''
		FROM (VALUES (1, 0), (2, 0), (3, 0), (2, 1)) AS e (id, slot)`)
	reading, err := pgstore.New(db.Pool).ReadBacklog(t.Context(), cursor.Cursor{Snapshot: snapshotOf(t, db)}, cursor.Limits{Rows: 1000, Bytes: 1000}, false)
	require.NoError(t, err)
	var ids []int64
	for _, event := range reading.Window {
		ids = append(ids, event.ID)
	}
	require.Equal(t, []int64{1, 2, 2, 3}, ids)
}
