package dedupe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTheLogNamesAFailureWithoutQuotingItsRecord(t *testing.T) {
	const secret = "card-4111"
	rec := &kgo.Record{Topic: "payments", Offset: 7, Value: []byte(secret)}
	_, unparsed := strconv.Atoi(secret)
	panicked := call(t.Context(), "group", rec, func(_ context.Context, rec *kgo.Record) error { panic(string(rec.Value)) })
	for want, err := range map[string]error{
		"SQLSTATE 22P02":               Permanent(&pgconn.PgError{Code: "22P02", Message: "invalid input syntax for type integer: " + secret}),
		"table cards, constraint luhn": &pgconn.PgError{Code: "23514", Message: secret, TableName: "cards", ConstraintName: "luhn"},
		"*strconv.NumError":            unparsed,
		"*errors.joinError":            errors.Join(errors.New(secret)),
		"deadline exceeded":            fmt.Errorf("%s: %w", secret, context.DeadlineExceeded),
		"must not commit":              fmt.Errorf("%s: %w", secret, errEndedTx),
		"the handler panicked in github.com/outboxrelay/outbox-relay/dedupe." + t.Name(): panicked,
	} {
		var log strings.Builder
		var hooked error
		m := &member{Config: Config{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Hooks:  Hooks{OnFailure: func(f Failure) { hooked = f.Err }},
		}}
		m.fail("a record failed", Failure{Err: err, Record: rec, Attempt: 1})
		require.NotContains(t, log.String(), secret)
		require.Contains(t, log.String(), want)
		require.Contains(t, log.String(), "topic=payments partition=0 offset=7")
		require.ErrorContains(t, hooked, secret)
	}
}
