package writing_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

const enqueueOnce = "SELECT outbox.enqueue('t', 'k', 'v', idempotency_key => $1)"

func TestIdempotencyKeyNamesOneContentOnOneTopic(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	writer := writerOf(t, db)
	isNew := func(call string) bool { return rig.Value[bool](writer, "SELECT outbox.enqueue("+call+")") }

	require.True(t, isNew(`'t', 'k', 'v'`))
	require.True(t, isNew(`'t', 'k', 'v'`))
	require.Zero(t, db.Int("SELECT count(*) FROM outbox.idempotency_keys"), "only callers who pass a key pay")

	require.True(t, isNew(`'t', '', 'v', NULL, 'pay'`))
	require.False(t, isNew(`'t', '', 'v', NULL, 'pay'`))
	require.False(t, isNew(`'t', ''::bytea, 'v'::bytea, '{"attempt": "2"}', 'pay'`))
	require.True(t, isNew(`'other', '', 'v', NULL, 'pay'`))
	require.True(t, isNew(`'t', '', 'v', NULL, 'Pay'`))
	for _, content := range []string{`'', 'w'`, `NULL, 'v'`, `'v', ''`, `'', NULL, tombstone => true`} {
		failure := refusal(t, writer, "SELECT outbox.enqueue('t', "+content+", idempotency_key => 'pay')")
		require.Equal(t, "23505", failure.Code)
		require.Contains(t, failure.Message, "idempotency_key")
	}
	require.Len(t, pending(t, db), 5)
}

func TestSecondCallerOfAKeyWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	for key, commit := range map[string]bool{"committed": true, "rolled back": false} {
		first := db.Begin()
		run(t, first, enqueueOnce, key)
		db.Exec(enqueueOnce, "unrelated to "+key)

		var second errgroup.Group
		var isNew bool
		second.Go(func() error { return db.Pool.QueryRow(t.Context(), enqueueOnce, key).Scan(&isNew) })
		awaitLockWaiter(t, db)
		end := first.Rollback
		if commit {
			end = first.Commit
		}
		require.NoError(t, end(t.Context()))
		require.NoError(t, second.Wait())
		require.Equal(t, !commit, isNew)
		require.Equal(t, 1, db.Int("SELECT count(*) FROM outbox.pending WHERE idempotency_key = $1", key))
	}
}

func TestRacingCallersEnqueueEachKeyOnce(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	db.Exec("SELECT outbox.enqueue('t', 'k', 'old', NULL, n::text) FROM generate_series(2, 100, 2) AS n")
	db.Exec("UPDATE outbox.idempotency_keys SET expires_at = now() - interval '1 second'")
	var group errgroup.Group
	for range 8 {
		group.Go(func() error {
			for n := 1; n <= 100; n++ {
				if _, err := db.Pool.Exec(t.Context(), "SELECT outbox.enqueue('t', 'k', 'v', NULL, $1::int::text)", n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	db.Exec("SELECT outbox.prune()")
	require.NoError(t, group.Wait())
	require.Equal(t, []int{100, 100}, rig.Value[[]int](db, "SELECT ARRAY[count(*), count(DISTINCT idempotency_key)] FROM outbox.pending WHERE payload = 'v'"))
}

func TestKeyUnseenByASnapshotIsASerializationFailure(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	err := pgx.BeginTxFunc(t.Context(), db.Pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		run(t, tx, "SELECT 1")
		db.Exec(enqueueOnce, "pay")
		_, err := tx.Exec(t.Context(), enqueueOnce, "pay")
		return err
	})
	require.ErrorContains(t, err, "40001")
	require.Len(t, pending(t, db), 1)
}

func TestKeysExpire(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	db.Exec(enqueueOnce, "day")
	require.True(t, rig.Value[bool](db, "SELECT expires_at = created_at + '24 hours' FROM outbox.idempotency_keys, outbox.pending"))

	db.Exec("SELECT outbox.configure(idempotency_window => '1 microsecond')")
	require.True(t, rig.Value[bool](db, enqueueOnce, "moment"))
	require.True(t, rig.Value[bool](db, "SELECT outbox.enqueue('t', 'k', 'other content', NULL, 'moment')"))
	require.False(t, rig.Value[bool](db, enqueueOnce, "day"))

	db.Exec("SELECT outbox.prune()")
	require.Equal(t, []string{"day"}, rig.Value[[]string](db, "SELECT array_agg(key) FROM outbox.idempotency_keys"))
}
