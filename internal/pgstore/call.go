package pgstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

// label starts each of the relay's statements, so that a successor can find its backends.
const label = "/* outbox-relay */"

func statement(name string) string { return label + "\n" + sqlfiles.Statement("relay/"+name) }

// call is a statement, and what to do with each row of its result.
type call struct {
	sql  string
	args []any
	row  func(pgx.Rows) error
}

// The isolation level is always stated, since a database may default to any.
// A serializable reader of the ring, even a read-only one, can make writers fail.
var (
	begin     = call{sql: label + " BEGIN ISOLATION LEVEL READ COMMITTED"}
	beginRead = call{sql: label + " BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}
	commit    = call{sql: label + " COMMIT"}
)

func ask(sql string, args ...any) call { return call{sql: sql, args: args} }

func (c call) each(row func(pgx.Rows) error) call {
	c.row = row
	return c
}

func (c call) into(targets ...any) call {
	return c.each(func(rows pgx.Rows) error { return rows.Scan(targets...) })
}

// withConn lends a connection. The pool drops it if use leaves a transaction open.
func withConn(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return explain(pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return use(ctx, conn.Conn()) }))
}

var binaryResults = []int16{pgx.BinaryFormatCode}

// pipeline runs calls in one round trip. It uses only unnamed statements,
// whatever the pool's query mode, so it works through any pooler; the plans
// that matter are cached inside the SQL functions.
func pipeline(ctx context.Context, conn *pgx.Conn, calls ...call) error {
	var batch pgconn.Batch
	for _, c := range calls {
		params := make([][]byte, len(c.args))
		for i, arg := range c.args {
			params[i] = text(arg)
		}
		batch.ExecParams(c.sql, params, nil, nil, binaryResults)
	}
	results := conn.PgConn().ExecBatch(ctx, &batch)
	var failed error
	for i := 0; failed == nil && results.NextResult(); i++ {
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		for failed == nil && calls[i].row != nil && rows.Next() {
			failed = calls[i].row(rows)
		}
		rows.Close()
	}
	if err := results.Close(); err != nil {
		return err
	}
	return failed
}

// text is an argument in Postgres's text form. Nil is NULL, and so is the zero UUID.
func text(arg any) []byte {
	switch v := arg.(type) {
	case nil:
		return nil
	case uuid.UUID:
		if v == uuid.Nil {
			return nil
		}
	case []byte:
		if v == nil {
			return nil
		}
		return hex.AppendEncode([]byte(`\x`), v)
	case time.Time:
		return v.AppendFormat(nil, time.RFC3339Nano)
	case time.Duration:
		return fmt.Appendf(nil, "%d microseconds", v.Microseconds())
	case []int64, []uuid.UUID:
		return []byte(arrayBraces.Replace(fmt.Sprint(v)))
	}
	return fmt.Append([]byte{}, arg)
}

var arrayBraces = strings.NewReplacer("[", "{", "]", "}", " ", ",")
