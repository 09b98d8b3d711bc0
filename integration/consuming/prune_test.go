package consuming_test

import (
	"context"
	"errors"
	"flag"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
)

var expiredClaims = flag.Int("expired-claims", 30_000, "how many claims the pruning test lets expire")

func (b *bed) claims() int {
	return b.db.Int(`SELECT count(*) FROM inbox.claims WHERE consumer_group = $1`, b.cfg.Group)
}

func (b *bed) awaitClaims(n int) {
	b.t.Helper()
	rig.Eventually(b.t, "claims to be pruned", func() bool { return b.claims() == n })
}

func (b *bed) addClaims(n int, age string) {
	b.db.Exec(`INSERT INTO inbox.claims SELECT gen_random_uuid(), now() - $4::text::interval, $1, $2 FROM generate_series(1, $3::int)`,
		b.cfg.Group, b.topic, n, age)
}

func TestAConsumerDownForLongerThanTheWindowKnowsItsRedeliveries(t *testing.T) {
	b := newBed(t, 2)
	b.send(b.records(0, 20)...)
	m := b.consume(apply)
	b.requireOnce(20)
	m.stop()

	// Ten days pass. The redeliveries came at their start, behind a record that will fail.
	b.send(append(b.records(20, 21), b.records(0, 20)...)...)
	b.db.Exec(`UPDATE inbox.claims SET claimed_at = now() - interval '10 days';
		UPDATE inbox.offsets SET consumed_through = now() - interval '10 days'`)
	b.addClaims(1, "11 days")
	b.cfg.Window = time.Second
	var cured atomic.Bool
	m = b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if !cured.Load() {
			return errors.New("not yet")
		}
		return apply(ctx, tx, rec)
	})
	rig.Eventually(t, "the other partition to catch up", func() bool {
		return b.db.Int(`SELECT count(*) FROM inbox.offsets WHERE consumed_through > now() - interval '1 day'`) == 1
	})
	b.addClaims(1, "11 days")
	b.awaitClaims(20) // Pruning has run since, and took only what had expired before the stop.

	cured.Store(true)
	m.awaitCounts(dedupe.Commit{Handled: 1, Duplicates: 20})
	b.awaitClaims(0)
}

func TestPruningTakesSmallStepsAndHoldsNobodyUp(t *testing.T) {
	b := newBed(t, 1)
	ctx := t.Context()
	b.cfg.Window = 2 * time.Second
	b.db.Exec(`ANALYZE inbox.claims`)
	stalled := b.db.Begin()
	prune := func() (pruned int) {
		require.NoError(t, stalled.QueryRow(ctx, `SELECT inbox.prune($1, $2, '1 day')`, b.cfg.Group, b.topic).Scan(&pruned))
		return pruned
	}

	// A pruner whose plan dates from the empty table stalls in mid-step.
	for range 10 {
		require.Zero(t, prune())
	}
	b.addClaims(*expiredClaims, "2 days")
	require.Equal(t, 1000, prune())
	var read int
	require.NoError(t, stalled.QueryRow(ctx, `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = 'inbox.claims'::regclass`).Scan(&read))
	require.LessOrEqual(t, read, 2000)

	b.send(b.records(0, 100)...)
	b.consume(apply)
	b.requireOnce(100)
	b.awaitClaims(1000)
	require.NoError(t, stalled.Rollback(ctx))
	b.awaitClaims(0)
}
