package writing_test

import (
	"context"
	"database/sql"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

// A session is an open transaction of any driver.
type session struct {
	enqueue  func(msgs ...outbox.Message) (int, error)
	cancel   func(topic, key string) (bool, error)
	enqueued func() ([]outbox.Message, error)
	exec     func(sql string, args ...any) error
}

func pgxSession(t *testing.T, address string) session {
	ctx, tx := t.Context(), rig.Connect(t, address).Begin()
	return session{
		enqueue:  func(msgs ...outbox.Message) (int, error) { return outbox.Enqueue(ctx, tx, msgs...) },
		cancel:   func(topic, key string) (bool, error) { return outbox.Cancel(ctx, tx, topic, key) },
		enqueued: func() ([]outbox.Message, error) { return outboxtest.Enqueued(ctx, tx) },
		exec:     func(sql string, args ...any) error { _, err := tx.Exec(ctx, sql, args...); return err },
	}
}

func sqlSession(driver string) func(t *testing.T, address string) session {
	return func(t *testing.T, address string) session {
		db, err := sql.Open(driver, address)
		require.NoError(t, err)
		t.Cleanup(func() { db.Close() })
		ctx := t.Context()
		tx, err := db.Begin()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, tx.Rollback()) })
		return session{
			enqueue:  func(msgs ...outbox.Message) (int, error) { return outbox.EnqueueSQL(ctx, tx, msgs...) },
			cancel:   func(topic, key string) (bool, error) { return outbox.CancelSQL(ctx, tx, topic, key) },
			enqueued: func() ([]outbox.Message, error) { return outboxtest.EnqueuedSQL(ctx, tx) },
			exec:     func(sql string, args ...any) error { _, err := tx.Exec(sql, args...); return err },
		}
	}
}

func withParameter(t testing.TB, address, name, value string) string {
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	query := parsed.Query()
	query.Set(name, value)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func startPooler(t testing.TB, db *rig.Database, settings map[string]string, users ...string) *servers.PgBouncer {
	pooler, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: db.Addr(), Users: users, Settings: settings})
	require.NoError(t, err)
	t.Cleanup(pooler.Close)
	return pooler
}

// eachDriver runs test as a writer, through every driver and mode. Its transactions roll back.
func eachDriver(t *testing.T, test func(t *testing.T, begin func() session)) {
	db := writerOf(t, rig.NewOutbox(t))
	pooled := db.Via(startPooler(t, db, nil, db.Pool.Config().ConnConfig.User).Addr())
	with := func(name string, open func(*testing.T, string) session, address string) {
		t.Run(name, func(t *testing.T) { test(t, func() session { return open(t, address) }) })
	}
	const mode = "default_query_exec_mode"
	for _, name := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		with("pgx "+name, pgxSession, withParameter(t, db.URL, mode, name))
		with("stdlib "+name, sqlSession("pgx"), withParameter(t, db.URL, mode, name))
	}
	with("pgx pooled", pgxSession, withParameter(t, pooled, mode, "exec"))
	with("pq", sqlSession("postgres"), db.URL)
	with("pq pooled", sqlSession("postgres"), pooled)
	with("pq binary", sqlSession("postgres"), withParameter(t, db.URL, "binary_parameters", "yes"))
}

func TestSQLCallFromEachGoDriver(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, begin func() session) {
		const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
		s := begin()
		require.NoError(t, s.exec("SELECT outbox.enqueue($1, $2, $3, $4)", "t", "k", `a\b`, `{"h": "1"}`))
		require.NoError(t, s.exec("SELECT outbox.enqueue($1, $2::bigint, $3::json)", "t", 42, `{"a":  1}`))
		require.NoError(t, s.exec("SELECT outbox.enqueue($1, $2::uuid, $3::jsonb)", "t", id, `{"a":  1}`))
		require.NoError(t, s.exec("SELECT outbox.enqueue($1, $2::bytea, $3::bytea)", "t", []byte{0}, []byte{255}))
		require.NoError(t, s.exec("SELECT outbox.enqueue($1, $2, $3)", "t", nil, ""))
		msgs, err := s.enqueued()
		require.NoError(t, err)
		require.Equal(t, "t key=`k` value=`a\\b` header[`h`]=`1`\nt key=`42` value=`{\"a\":  1}`\nt key=`"+id+"` value=`{\"a\": 1}`\n"+
			`t key="\x00" value="\xff"`+"\nt key=null value=``\n", outboxtest.Format(msgs))

		// Without a cast, bytes arrive whole or are refused. They are never stored as hex.
		s = begin()
		if err := s.exec("SELECT outbox.enqueue($1, $2, $3)", "t", []byte("k"), []byte("v")); err != nil {
			require.ErrorContains(t, err, "looks like hex-encoded bytes")
			return
		}
		msgs, err = s.enqueued()
		require.NoError(t, err)
		require.Equal(t, "t key=`k` value=`v`\n", outboxtest.Format(msgs))
	})
}

// queryCounter counts a connection's round trips.
type queryCounter struct{ queries int }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.queries++
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
