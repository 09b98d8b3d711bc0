package consuming_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

func (b *bed) deadLetters() (letters []dedupe.DeadLetter) {
	for letter, err := range dedupe.DeadLetters(b.t.Context(), b.pool, b.cfg.Group) {
		require.NoError(b.t, err)
		letters = append(letters, letter)
	}
	return letters
}

func TestManyDeadLettersAreKeptListedAndRunOnce(t *testing.T) {
	b := newBed(t, 1)
	b.send(append(b.records(0, 330), b.records(0, 330)...)...)
	calls := 0
	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		calls++
		if err := apply(ctx, tx, rec); err != nil || number(rec)%3 != 0 {
			return err
		}
		return fmt.Errorf("wrapped: %w", dedupe.Permanent(errors.New("divisible")))
	})
	m.awaitCounts(dedupe.Commit{Handled: 220, Duplicates: 330, DeadLetters: 110})
	m.stop()
	require.Equal(t, 220, b.effects(), "a dead letter's writes are undone")
	require.LessOrEqual(t, calls, 3*330, "failures must not make the work quadratic")

	letters := b.deadLetters()
	require.Len(t, letters, 110)
	require.Equal(t, "wrapped: divisible", letters[0].Error)
	err := dedupe.RetryDeadLetter(t.Context(), b.pool, letters[0].ID, func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		return errors.Join(apply(ctx, tx, rec), errors.New("still wrong"))
	})
	require.ErrorContains(t, err, "still wrong")
	again := b.deadLetters()[0]
	require.Equal(t, []any{letters[0].ID, "still wrong", 2}, []any{again.ID, again.Error, again.Attempts})

	for _, letter := range letters {
		results := make(chan error, 2)
		for range 2 {
			go func() { results <- dedupe.RetryDeadLetter(t.Context(), b.pool, letter.ID, apply) }()
		}
		require.ErrorIs(t, errors.Join(<-results, <-results), dedupe.ErrNoDeadLetter)
	}
	require.Empty(t, b.deadLetters())
	require.Equal(t, 330, b.effects())
	require.Equal(t, 330, b.db.Int(`SELECT count(DISTINCT n) FROM effects`))
}

// Every statement of the package runs here as a role with the least rights, on
// one connection for three partitions, in each of pgx's query modes.
func TestEveryQueryModeAndPgBouncer(t *testing.T) {
	t.Parallel()
	for _, way := range []struct {
		mode    pgx.QueryExecMode
		bounced bool
	}{
		{pgx.QueryExecModeCacheStatement, false},
		{pgx.QueryExecModeDescribeExec, false},
		{pgx.QueryExecModeCacheDescribe, true},
		{pgx.QueryExecModeExec, true},
		{pgx.QueryExecModeSimpleProtocol, true},
	} {
		t.Run(way.mode.String(), func(t *testing.T) {
			b := newBed(t, 3)
			role := b.db.NewRole()
			b.db.Exec(`SELECT inbox.grant_access($1)`, role)
			b.db.Exec(`GRANT INSERT ON effects TO ` + role)
			b.db.Exec(`CREATE PUBLICATION everything FOR ALL TABLES`) // Refuses updates of a table without a primary key.
			url := b.db.As(role)
			if way.bounced {
				addr := b.db.Addr()
				bouncer, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: addr, Users: []string{role}})
				require.NoError(t, err)
				t.Cleanup(bouncer.Close)
				url = strings.Replace(url, addr, bouncer.Addr(), 1)
			}
			b.usePool(url, func(c *pgxpool.Config) { c.MaxConns, c.ConnConfig.DefaultQueryExecMode = 1, way.mode })
			useEveryStatement(b)
		})
	}
}

func useEveryStatement(b *bed) {
	t := b.t
	b.cfg.Window = 2 * time.Second
	odd := []*kgo.Record{b.record(30), b.record(31)}
	odd[0].Value, odd[1].Value = nil, []byte{}
	odd[0].Headers = []kgo.RecordHeader{{Key: "a\x00\xff", Value: []byte("\\x00\x00'")}, {Key: "", Value: []byte{}}, {Key: "", Value: nil}}
	odd[1].Headers = nil
	b.send(append(append(b.records(0, 30), b.records(0, 30)...), odd...)...)

	m := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) >= 30 {
			return dedupe.Permanent(errors.New("nul \x00, bad \xff, " + strings.Repeat("é", 1<<20)))
		}
		return apply(ctx, tx, rec)
	})
	m.awaitCounts(dedupe.Commit{Handled: 30, Duplicates: 30, DeadLetters: 2})

	letters := b.deadLetters()
	require.Len(t, letters, 2)
	for _, letter := range letters {
		got, sent := letter.Record, odd[number(letter.Record)-30]
		require.Equal(t, []any{sent.Topic, sent.Partition, sent.Offset, sent.Timestamp.UnixMilli(), sent.Value, sent.Headers},
			[]any{got.Topic, got.Partition, got.Offset, got.Timestamp.UnixMilli(), got.Value, got.Headers})
		require.True(t, strings.HasPrefix(letter.Error, "nul ?, bad ?, é"))
		require.LessOrEqual(t, len(letter.Error), 8<<10)
		require.Error(t, dedupe.RetryDeadLetter(t.Context(), b.pool, letter.ID, swallowing(`SELECT 1/0`)))
		require.NoError(t, dedupe.RetryDeadLetter(t.Context(), b.pool, letter.ID, apply))
	}
	b.requireOnce(32)
	b.awaitClaims(0)
	require.True(t, b.claim("own loop", b.identified(0, "", "\x00\xff")))
	require.False(t, b.claim("own loop", b.identified(0, "", "\x00\xff")))

	require.NoError(t, dedupe.MoveOffsets(t.Context(), b.pool, b.cfg, future))
	m.awaitFailure("no longer this member's", 1)
	m.locked(func() {
		for _, f := range m.failures {
			require.NotContains(t, f.Err.Error(), "SQLSTATE")
		}
	})
}

func TestAWrongSetUpIsNamedWithItsRemedy(t *testing.T) {
	b := newBed(t, 1)
	require.Zero(t, b.db.Int(`SELECT count(*) FROM pg_proc WHERE pronamespace = 'inbox'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')`))
	require.Zero(t, b.db.Int(`SELECT count(*) FROM pg_class WHERE relnamespace = 'inbox'::regnamespace AND relkind = 'r'
		AND has_table_privilege('public', oid, 'SELECT, INSERT, UPDATE, DELETE')`))
	_, err := b.db.Pool.Exec(t.Context(), `SELECT inbox.grant_access('public')`)
	require.ErrorContains(t, err, "does not exist")

	b.cfg.Topics = append(b.cfg.Topics, "no-such-topic")
	b.send(b.record(0))
	m := b.consume(apply)
	m.awaitFailure("topic no-such-topic: UNKNOWN_TOPIC", 1)
	b.requireOnce(1)
	m.stop()

	b.usePool(b.db.As(b.db.NewRole()), func(*pgxpool.Config) {})
	require.ErrorContains(t, b.consume(apply).wait(), "inbox.grant_access")
	b.db.Exec(`DROP SCHEMA inbox CASCADE`)
	require.ErrorContains(t, b.consume(apply).wait(), "migrations.Inbox.Up")
}
