// Package adopt builds and runs the calls of outbox.adopt and outbox.unadopt,
// which hold the rules.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Call is a statement that a person could also put into a migration.
type Call struct {
	function  string
	arguments []string
}

// Adopt starts a call that adopts table, which is named as in SQL.
func Adopt(table string) *Call { return &Call{"outbox.adopt", []string{quote(table)}} }

// Undo starts a call that hands table back.
func Undo(table string) *Call { return &Call{"outbox.unadopt", []string{quote(table)}} }

// Set passes a named argument.
func (c *Call) Set(name, value string) { c.arguments = append(c.arguments, name+" => "+quote(value)) }

// Enable passes true.
func (c *Call) Enable(name string) { c.arguments = append(c.arguments, name+" => true") }

// SetList passes a non-empty array.
func (c *Call) SetList(name string, values []string) {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	c.arguments = append(c.arguments, name+" => ARRAY["+strings.Join(quoted, ", ")+"]")
}

// String returns the statement.
func (c *Call) String() string {
	return "SELECT " + c.function + "(" + strings.Join(c.arguments, ", ") + ");"
}

// quote returns a literal that means the same whatever standard_conforming_strings is.
func quote(text string) string {
	literal := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(literal, `\`, `\\`)
	}
	return literal
}

// Run makes the call, and returns the publication that it changed, if any.
// Each attempt holds the table's users up for two seconds at most. Between
// attempts they have the table to themselves, and busy is called.
func (c *Call) Run(ctx context.Context, pool *pgxpool.Pool, busy func()) (publication string, err error) {
	const attempts, lockNotAvailable, deadlock = 20, "55P03", "40P01"
	for range attempts {
		var changed *string
		err = pool.QueryRow(ctx, c.String()).Scan(&changed)
		if changed != nil {
			publication = *changed
		}
		failure, ok := errors.AsType[*pgconn.PgError](err)
		if !ok {
			return publication, err
		}
		if failure.Code != lockNotAvailable && failure.Code != deadlock {
			return "", explain(failure)
		}
		busy()
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return "", fmt.Errorf("a long transaction keeps using the table, so nothing was changed; look for it in pg_stat_activity: %w", err)
}

func explain(failure *pgconn.PgError) error {
	hint := failure.Hint
	switch failure.Code {
	case "3F000", "42883":
		hint = "Run `relay migrate` first."
	case "42501":
		hint = "Connect as a role that owns the table, the publication and the outbox schema."
	}
	return errors.New(strings.TrimSpace(failure.Message + ". " + hint))
}
