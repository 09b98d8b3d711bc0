package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

const (
	migrate    = "run `relay migrate`"
	usePrimary = "point RELAY_DATABASE_URL at the primary"
	checkLogin = "check the user and password in RELAY_DATABASE_URL, and pg_hba.conf"
)

// By SQLSTATE.
var (
	remedies = map[string]string{
		"28000": checkLogin,
		"28P01": checkLogin,
		"3D000": "check the database's name in RELAY_DATABASE_URL",
		"3F000": migrate, // no such schema
		"42883": migrate, // no such function
		"42P01": migrate, // no such table
		"42501": "as the schema's owner, run SELECT outbox.grant_access('<role>', 'relay'), or 'operator' for the operator's commands",
		"25006": usePrimary,
	}
	signals = map[string]error{
		"OX001": engine.ErrLeaseLost,
		"OX002": engine.ErrHistoryChanged,
		"OX004": engine.ErrParkedChanged,
	}
)

// explain adds the remedy to an error from Postgres that has one.
func explain(err error) error {
	if _, explained := errors.AsType[*engine.Fault](err); explained || err == nil {
		return err
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		if signal := signals[refusal.Code]; signal != nil {
			return fmt.Errorf("%w (%s)", signal, refusal.Message)
		}
		if remedy := remedies[refusal.Code]; remedy != "" {
			return &engine.Fault{Err: fmt.Errorf("postgres: %w", err), Remedy: remedy}
		}
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return fmt.Errorf("postgres: %w; if the server is up, check RELAY_DATABASE_URL", err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("postgres does not answer: %w", err)
	}
	return fmt.Errorf("postgres: %w", err)
}
