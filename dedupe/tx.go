package dedupe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	errEndedTx   = ownError{errors.New("the handler must not commit or roll back its transaction; return nil or an error instead")}
	errSwallowed = ownError{errors.New("the handler returned nil after a statement failed, which aborted the transaction; " +
		"to survive an error, run the statement inside tx.Begin")}
	errLeftBusy = ownError{errors.New("the handler left rows or batch results open")}
)

// inTx runs do in a transaction that handlers may share and only we can commit;
// see inbox.refuse_commit. Postgres ends it if it is idle for longer than a
// nonzero idleTimeout.
func inTx(ctx context.Context, pool *pgxpool.Pool, idleTimeout time.Duration, do func(pgx.Tx) error) error {
	begin := "BEGIN; DECLARE dedupe_guard NO SCROLL CURSOR WITH HOLD FOR SELECT inbox.refuse_commit()"
	if idleTimeout > 0 {
		begin += fmt.Sprintf("; SET LOCAL idle_in_transaction_session_timeout = %d", idleTimeout.Milliseconds())
	}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: begin, CommitQuery: "CLOSE dedupe_guard; COMMIT"}, do)
}

// lentTx is the transaction as a handler sees it.
type lentTx struct {
	pgx.Tx
	ended bool
}

func (tx *lentTx) Commit(context.Context) error {
	tx.ended = true
	return errEndedTx
}

func (tx *lentTx) Rollback(ctx context.Context) error { return tx.Commit(ctx) }

// run calls the handler, and believes its nil only if the transaction is still
// sound, and its Permanent only if the database was not the cause.
func (h Handler) run(ctx context.Context, tx pgx.Tx, group string, rec *kgo.Record) error {
	return call(ctx, group, rec, func(ctx context.Context, rec *kgo.Record) error {
		lent := &lentTx{Tx: tx}
		err := h(ctx, lent, rec)
		conn := tx.Conn().PgConn()
		if permanent, ok := errors.AsType[permanentError](err); ok && (conn.IsClosed() || ctx.Err() != nil || isContention(err)) {
			for ok {
				err = permanent.error
				permanent, ok = errors.AsType[permanentError](err)
			}
		}
		switch {
		case err != nil:
			return err
		case conn.IsClosed():
			return ownError{fmt.Errorf("the handler returned nil, but the connection is closed: %w", errors.Join(pgx.ErrTxClosed, ctx.Err()))}
		case conn.IsBusy():
			return errLeftBusy
		case lent.ended || conn.TxStatus() == 'I':
			return errEndedTx
		case conn.TxStatus() == 'E':
			return errSwallowed
		}
		return nil
	})
}
