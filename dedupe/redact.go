package dedupe

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// ownError has a text of this package's or of Kafka's, which quotes no record.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

// panicError is a recovered panic. Its text has the value; its summary does not.
type panicError struct {
	error
	summary string
}

// redact identifies a record's failure for the log. The error's own text may
// quote the record, as those of Postgres, strconv and most decoders do.
func redact(err error) string {
	if own, ok := errors.AsType[ownError](err); ok {
		return own.Error()
	}
	if panicked, ok := errors.AsType[panicError](err); ok {
		return panicked.summary
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		text := "SQLSTATE " + refusal.Code
		for _, name := range [][2]string{{"table", refusal.TableName}, {"column", refusal.ColumnName}, {"constraint", refusal.ConstraintName}} {
			if name[1] != "" {
				text += ", " + name[0] + " " + name[1]
			}
		}
		return text
	}
	for _, known := range []error{context.DeadlineExceeded, context.Canceled} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	var types []string
	for ; err != nil; err = errors.Unwrap(err) {
		types = append(types, fmt.Sprintf("%T", err))
	}
	return strings.Join(types, " of ") + " (Hooks.OnFailure gets its text)"
}

// panicSite lists the calls that led to a panic, without the arguments that a stack trace has.
func panicSite() string {
	callers := make([]uintptr, 8)
	frames := runtime.CallersFrames(callers[:runtime.Callers(4, callers)]) // past Callers, this, catchPanic and panic
	var sites []string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		sites = append(sites, fmt.Sprintf("%s:%d", frame.Function, frame.Line))
	}
	return strings.Join(sites, " from ")
}
