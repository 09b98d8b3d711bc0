package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Collect returns the rows of a statement that it runs at READ COMMITTED, whatever
// the database's default. A serializable reader of the ring can make writers fail.
// The commit is sent with it, so no lock waits on this process.
func Collect[T any](ctx context.Context, pool *pgxpool.Pool, row pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	var statements pgx.Batch
	statements.Queue(begin.sql)
	statements.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, row)
		return err
	})
	statements.Queue(commit.sql)
	err = pool.SendBatch(ctx, &statements).Close()
	return all, err
}

// One is [Collect] for a statement that returns one row.
func One[T any](ctx context.Context, pool *pgxpool.Pool, row pgx.RowToFunc[T], sql string, args ...any) (one T, err error) {
	all, err := Collect(ctx, pool, row, sql, args...)
	if err == nil && len(all) == 0 {
		err = pgx.ErrNoRows
	}
	if err != nil {
		return one, err
	}
	return all[0], nil
}
