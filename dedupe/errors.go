package dedupe

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrTopicRecreated stops a member whose offsets belong to a deleted topic
	// of the same name.
	ErrTopicRecreated = errors.New("the topic was deleted and created again")
	// ErrOffsetOutOfRange stops a member whose next record Kafka no longer has,
	// or never had.
	ErrOffsetOutOfRange = errors.New("the group's offset is out of range")
	// ErrNoDeadLetter says that a dead letter was already run or deleted.
	ErrNoDeadLetter = errors.New("no such dead letter")

	errFenced = errors.New("the stored offset is no longer this member's (another member took the partition, " +
		"an operator moved it, or the database lost commits); joining the group again")
)

// Permanent marks an error that no retry can cure. [Consume] undoes the
// handler's writes, keeps the record and the error as a dead letter, and goes
// on. [Transform] has no such table, and retries it like any error.
// Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// fatalError stops the member instead of starting a new session.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func hasSQLState(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

// isContention recognises a serialization failure, a deadlock and a lock timeout.
func isContention(err error) bool {
	return hasSQLState(err, "40001", "40P01", "55P03")
}

// isRejection recognises a statement that Postgres refused on a live connection.
func isRejection(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.SeverityUnlocalized == "ERROR"
}
