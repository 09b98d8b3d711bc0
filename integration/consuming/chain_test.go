package consuming_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// One event goes through Enqueue, the relay, Consume, Enqueue again, the relay,
// Transform and Consume. Its first handler fails once, after it has enqueued.
func TestAnEventAndItsTraceCrossAChainOfServicesOnce(t *testing.T) {
	b := newBed(t, 1)
	second, third := b.kafka.Topic(1), b.kafka.Topic(1)
	spans := tracetest.NewSpanRecorder()
	// The provider is global, so it records only traces that arrive sampled.
	otel.SetTracerProvider(sdktrace.NewTracerProvider(
		sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample()))))
	rig.StartRelay(t, rig.Env(b.db.Migrate().URL, b.kafka.Seeds))

	var failed atomic.Bool
	b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: second, Key: rec.Key, Value: rec.Value})
		if err == nil && !failed.Swap(true) {
			return errors.New("once")
		}
		return err
	})
	b.cfg.Group, b.cfg.Topics = rig.Name("group"), []string{second}
	b.transform(copyTo(third))
	b.cfg.Group, b.cfg.Topics = rig.Name("group"), []string{third}
	var arrived atomic.Value
	last := b.consume(func(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
		if number(rec) == 0 {
			arrived.Store(trace.SpanContextFromContext(ctx))
		}
		return apply(ctx, tx, rec)
	})

	state, err := trace.ParseTraceState("shop=1")
	require.NoError(t, err)
	origin := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled, TraceState: state,
	})
	for n, ctx := range []context.Context{trace.ContextWithSpanContext(t.Context(), origin), t.Context()} {
		require.NoError(t, pgx.BeginFunc(ctx, b.db.Pool, func(tx pgx.Tx) error {
			_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: b.topic, Key: []byte(strconv.Itoa(n)), Value: []byte("x")})
			return err
		}))
	}
	rig.Eventually(t, "the second event", func() bool { return b.db.Int(`SELECT count(*) FROM effects WHERE n = 1`) > 0 })
	last.awaitCounts(dedupe.Commit{Handled: 2})

	span := arrived.Load().(trace.SpanContext)
	require.Equal(t, origin.TraceID(), span.TraceID())
	require.Equal(t, "shop=1", span.TraceState().String())
	byID, errored := map[trace.SpanID]sdktrace.ReadOnlySpan{}, 0
	for _, s := range spans.Ended() {
		byID[s.SpanContext().SpanID()] = s
		if s.Status().Code == codes.Error {
			errored++
		}
	}
	for _, topic := range []string{third, second, b.topic} {
		require.Contains(t, byID, span.SpanID())
		require.Equal(t, "process "+topic, byID[span.SpanID()].Name())
		span = byID[span.SpanID()].Parent()
	}
	require.Equal(t, origin.SpanID(), span.SpanID())
	require.Equal(t, 1, errored)
}
