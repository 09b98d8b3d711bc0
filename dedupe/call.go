package dedupe

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const tracerName = "github.com/outboxrelay/outbox-relay/dedupe"

// call runs a user's function in a span that continues the record's trace. It
// passes a copy of the record, so that a retry sees what Kafka delivered, and
// turns a panic into an error.
func call(ctx context.Context, group string, rec *kgo.Record, do func(context.Context, *kgo.Record) error) (err error) {
	ctx = propagation.TraceContext{}.Extract(ctx, headerCarrier{rec})
	ctx, span := otel.Tracer(tracerName).Start(ctx, "process "+rec.Topic, trace.WithSpanKind(trace.SpanKindConsumer))
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("messaging.system", "kafka"),
			attribute.String("messaging.consumer.group.name", group),
			attribute.String("messaging.destination.name", rec.Topic),
			attribute.String("messaging.destination.partition.id", fmt.Sprint(rec.Partition)),
			attribute.Int64("messaging.kafka.offset", rec.Offset))
	}
	defer func() {
		if err != nil {
			span.SetStatus(codes.Error, "the handler failed")
		}
		span.End()
	}()
	defer catchPanic("the handler", &err)
	own := *rec
	own.Key, own.Value, own.Headers = slices.Clone(rec.Key), slices.Clone(rec.Value), slices.Clone(rec.Headers)
	return do(ctx, &own)
}

func catchPanic(who string, err *error) {
	if cause := recover(); cause != nil {
		*err = panicError{fmt.Errorf("%s panicked: %v\n%s", who, cause, debug.Stack()), who + " panicked in " + panicSite()}
	}
}

// headerCarrier lets OpenTelemetry read and write a record's headers.
type headerCarrier struct{ rec *kgo.Record }

func (c headerCarrier) Get(key string) string { return string(lastHeader(c.rec, key)) }

func (c headerCarrier) Set(key, value string) {
	deleteHeaders(c.rec, key)
	c.rec.Headers = append(c.rec.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
}

func (c headerCarrier) Keys() []string {
	keys := make([]string, len(c.rec.Headers))
	for i, h := range c.rec.Headers {
		keys[i] = h.Key
	}
	return keys
}
