package checker

import (
	"context"
	_ "embed"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed workload.sql
var workloadSQL string

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Workload writes events that a Checker can judge. Set its fields before use.
type Workload struct {
	// Topics take each transaction's events in turn.
	Topics []string
	// Keys is how many keys Transact chooses from.
	Keys int
	// MaxEvents is the most that Transact puts in a transaction.
	MaxEvents int
	// Padding is the number of bytes, in steps of 32, that each payload has
	// beside its 90 or so of content.
	Padding int

	clock atomic.Int64
	ticks sync.Map // a Transaction without its Events, by id
}

// NewWorkload adds the workload's schema to a migrated database, unless it is there.
func NewWorkload(ctx context.Context, pool *pgxpool.Pool, topics ...string) (*Workload, error) {
	_, err := pool.Exec(ctx, workloadSQL)
	return &Workload{Topics: topics, Keys: 64, MaxEvents: 6, Padding: 160}, err
}

// Write updates key's row and enqueues events for it, to the given topics or
// else the workload's. It returns the transaction's id in the Ledger.
func (w *Workload) Write(ctx context.Context, q Querier, key string, events int, topics ...string) (id int64, err error) {
	if len(topics) == 0 {
		topics = w.Topics
	}
	// The mode is the one that works behind any pooler.
	err = q.QueryRow(ctx, "SELECT workload.write($1, $2, $3, $4)", pgx.QueryExecModeExec, key, topics, events, max(1, w.Padding/32)).Scan(&id)
	return id, err
}

// Transact runs one random transaction, and returns how many events it committed.
// One in twenty rolls back, and one in ten commits late. After an error, only
// the Ledger knows the outcome.
func (w *Workload) Transact(ctx context.Context, pool *pgxpool.Pool, random *rand.Rand) (int, error) {
	key, events := "key-"+strconv.Itoa(random.IntN(w.Keys)), 1+random.IntN(w.MaxEvents)
	kind, pause := random.IntN(20), time.Duration(random.IntN(20))*time.Millisecond
	began := w.clock.Add(1)
	var id int64
	var err error
	if kind > 2 {
		id, err = w.Write(ctx, pool, key, events)
	} else {
		var tx pgx.Tx
		if tx, err = pool.Begin(ctx); err != nil {
			return 0, err
		}
		defer func() { _ = tx.Rollback(ctx) }()
		if id, err = w.Write(ctx, tx, key, events); err != nil {
			return 0, err
		}
		time.Sleep(pause)
		if kind == 0 {
			return 0, tx.Rollback(ctx)
		}
		err = tx.Commit(ctx)
	}
	if err != nil {
		return 0, err
	}
	w.ticks.Store(id, Transaction{Began: began, Committed: w.clock.Add(1)})
	return events, nil
}

// Ledger reads what a database has committed.
func (w *Workload) Ledger(ctx context.Context, pool *pgxpool.Pool) (Ledger, error) {
	ledger := Ledger{}
	var id int64
	var events int
	rows, _ := pool.Query(ctx, "SELECT id, events FROM workload.ledger", pgx.QueryExecModeExec)
	_, err := pgx.ForEachRow(rows, []any{&id, &events}, func() error {
		ticks, _ := w.ticks.Load(id)
		transaction, _ := ticks.(Transaction)
		transaction.Events = events
		ledger[id] = transaction
		return nil
	})
	return ledger, err
}
