package integration

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func TestLateCommitArrives(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		relay := s.relay()
		first, second := s.DB.Begin(), s.DB.Begin()
		s.WriteIn(first, "first", 3)
		s.WriteIn(second, "second", 3)
		s.Commit("prompt", 2)
		require.Equal(t, 2, s.verify())

		require.NoError(t, first.Commit(t.Context()))
		require.Equal(t, 5, s.verify())

		// The checkpoint must remember it too, not only the running relay.
		require.Zero(t, relay.Stop())
		require.NoError(t, second.Commit(t.Context()))
		s.relay()
		require.Equal(t, 8, s.verify())
	})
}

func TestCommitsBetweenTheRelaysStatementsAreNotSkipped(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		slow := rig.StartProxy(t, s.DB.Addr())
		slow.Delay(3 * time.Millisecond)
		rig.StartRelay(t, rig.Env(s.DB.Via(slow.Addr()), s.kafka.Seeds)).WaitLog(leading)
		s.Run(16, 2000)
		s.verify()
	})
}

func TestKeyOrderIsTheRowLocksNotTheXids(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		older := s.DB.Begin()
		_, err := older.Exec(t.Context(), "SELECT pg_current_xact_id()")
		require.NoError(t, err)
		s.WriteIn(older, "unrelated", 1) // and its first id is the lower one too
		s.Commit("contended", 2)
		s.WriteIn(older, "contended", 2)
		require.NoError(t, older.Commit(t.Context()))

		s.relay()
		require.Equal(t, 5, s.verify())
	})
}

func TestOpenTransactionsDelayNobody(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		elsewhere, here := rig.NewDatabase(t).Begin(), s.DB.Begin()
		_, err := elsewhere.Exec(t.Context(), "CREATE TABLE held ()")
		require.NoError(t, err)
		s.WriteIn(here, "held", 4)

		s.relay()
		s.Run(4, 100)
		flowed := s.verify()

		require.NoError(t, here.Commit(t.Context()))
		require.Equal(t, flowed+4, s.verify())
	})
}

func TestSavepointsAndRollbacks(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		s.relay()
		tx, rolledBack := s.DB.Begin(), s.DB.Begin()
		s.WriteIn(rolledBack, "never", 5)
		// More subtransactions than the 64 that a snapshot can list.
		for i := range 100 {
			savepoint, err := tx.Begin(t.Context())
			require.NoError(t, err)
			s.WriteIn(savepoint, "nested", 1)
			end := savepoint.Commit
			if i%4 == 3 {
				end = savepoint.Rollback
			}
			require.NoError(t, end(t.Context()))
		}
		s.Commit("prompt", 1)
		require.Equal(t, 1, s.verify())

		require.NoError(t, rolledBack.Rollback(t.Context()))
		require.NoError(t, tx.Commit(t.Context()))
		require.Equal(t, 76, s.verify())
	})
}

func TestPreparedTransactions(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		prepare := func(key string) string {
			name := "'" + rig.Name(key) + "'"
			require.NoError(t, pgx.BeginFunc(t.Context(), s.DB.Pool, func(tx pgx.Tx) error {
				s.WriteIn(tx, key, 3)
				_, err := tx.Exec(t.Context(), "PREPARE TRANSACTION "+name+"; BEGIN")
				return err
			}))
			return name
		}
		kept, dropped := prepare("kept"), prepare("dropped")
		relay := s.relay()
		s.Commit("prompt", 1)
		require.Equal(t, 1, s.verify())

		require.Zero(t, relay.Stop())
		s.relay().WaitLog(leading)
		s.DB.Exec("ROLLBACK PREPARED " + dropped)
		s.DB.Exec("COMMIT PREPARED " + kept)
		require.Equal(t, 4, s.verify())
	})
}

func TestBacklogOfInterleavedWriters(t *testing.T) {
	inBothScenes(t, func(t *testing.T, s *scene) {
		// Its rows lie at both ends of the backlog, so every cut straddles it.
		straddler := s.DB.Begin()
		s.WriteIn(straddler, "straddler", 2)
		s.MaxEvents, s.Keys = 30, 1000
		s.Run(32, 1500)
		// However quick the drain, the relay commits before a transaction that it has to stream.
		s.Commit("bulk", 5000)
		s.Run(32, 1500)
		s.WriteIn(straddler, "straddler", 2)
		require.NoError(t, straddler.Commit(t.Context()))

		relay := s.relay()
		s.verify()
		require.Zero(t, relay.Stop())
		require.Greater(t, s.DB.Int("SELECT counter FROM outbox.state"), 2, "the backlog must span batches")
		require.Zero(t, s.DB.Int("SELECT count(*) FROM outbox.pending"))
		require.Equal(t, s.DB.Int("SELECT max(id) FROM outbox.events"), s.DB.Int("SELECT last_id FROM outbox.state"))
	})
}
