package writing_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

func message(n, size int) outbox.Message {
	return outbox.Message{Topic: "t", Key: []byte(strconv.Itoa(n)), Value: bytes.Repeat([]byte{byte(n)}, size)}
}

func messages(count, size int) []outbox.Message {
	msgs := make([]outbox.Message, count)
	for n := range msgs {
		msgs[n] = message(n, size)
	}
	return msgs
}

func awkwardMessages() []outbox.Message {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	return []outbox.Message{
		{Topic: "null-key", Value: []byte{}},
		{Topic: "empty", Key: []byte{}, Value: []byte{}},
		{Topic: "bytes", Key: everyByte, Value: everyByte, Partition: new(int32(0))},
		{Topic: "hex", Key: []byte(`\x00`), Value: []byte(`\x6869`), IdempotencyKey: `'$1"\é{}`},
		{Topic: "tombstone", Key: []byte{}, Tombstone: true, Partition: new(int32(2147483647))},
		{Topic: "NULL", Value: []byte("NULL"), Headers: []outbox.Header{
			{Key: "z", Value: everyByte}, {Key: "z", Value: []byte(`'"\u0000<`)}, {Key: "null"},
			{Key: "empty", Value: []byte{}}, {Key: "é\n\"", Value: []byte("é")},
		}},
		{Topic: "later", Value: []byte("v"), IdempotencyKey: "later", DeliverAt: time.Date(2999, 1, 2, 3, 4, 5, 6000, time.UTC)},
	}
}

func TestMessagesSurviveEachDriver(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, begin func() session) {
		for name, batchSize := range map[string]int{"singly": 1, "together": 100} {
			msgs := awkwardMessages()
			for i := range msgs {
				if msgs[i].IdempotencyKey != "" {
					msgs[i].IdempotencyKey += name
				}
			}
			s := begin()
			var total int
			for batch := range slices.Chunk(msgs, batchSize) {
				count, err := s.enqueue(batch...)
				require.NoError(t, err)
				total += count
			}
			require.Equal(t, len(msgs), total)
			stored, err := s.enqueued()
			require.NoError(t, err)
			require.Equal(t, msgs, stored)

			count, err := s.enqueue(msgs[:2]...)
			require.NoError(t, err, "a batch without a single byte of data")
			require.Equal(t, 2, count)
			count, err = s.enqueue(msgs[2:4]...)
			require.NoError(t, err)
			require.Equal(t, 1, count, "one is a duplicate")

			for _, want := range []bool{true, false} {
				canceled, err := s.cancel("later", "later"+name)
				require.NoError(t, err)
				require.Equal(t, want, canceled)
			}
			msgs[3].Value = []byte("other content")
			_, err = s.enqueue(msgs[3])
			require.ErrorIs(t, err, outbox.ErrKeyReused)
		}
	})
}

func TestRefusalLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	tx := writerOf(t, rig.NewOutbox(t)).Begin()
	v := []byte("v")
	header := func(name string) []outbox.Header { return []outbox.Header{{Key: name}} }
	for field, msgs := range map[string][]outbox.Message{
		"Topic": {
			{Value: v}, {Topic: "..", Value: v}, {Topic: "a b", Value: v}, {Topic: "\u212a", Value: v}, {Topic: "a\x00", Value: v},
			{Topic: strings.Repeat("a", 250), Value: v}, {Topic: "outbox-relay.x", Value: v}, {Topic: "__transaction_state", Value: v},
		},
		"Value":     {{Topic: "t", Key: v}, message(0, 1048000), message(0, 40<<20)},
		"Tombstone": {{Topic: "t", Tombstone: true}, {Topic: "t", Key: v, Value: []byte{}, Tombstone: true}},
		"Partition": {{Topic: "t", Value: v, Partition: new(int32(-1))}},
		"DeliverAt": {{Topic: "t", Value: v, DeliverAt: time.Unix(time.Now().UnixMilli(), 0)}},
		"Headers": {
			{Topic: "t", Value: v, Headers: header("")}, {Topic: "t", Value: v, Headers: header("\xff")}, {Topic: "t", Value: v, Headers: header("\x00")},
			{Topic: "t", Value: v, Headers: header("IDEMPOTENCY-KEY")}, {Topic: "t", Value: v, Headers: header("Outbox-x")},
		},
		"IdempotencyKey": {
			{Topic: "t", Value: v, IdempotencyKey: "\x00"}, {Topic: "t", Value: v, IdempotencyKey: "\xff"},
			{Topic: "t", Value: v, IdempotencyKey: strings.Repeat("k", 1025)},
		},
	} {
		for _, m := range msgs {
			_, err := outbox.Enqueue(t.Context(), tx, message(1, 1), m)
			require.ErrorIs(t, err, outbox.ErrInvalid, field)
			require.ErrorContains(t, err, "message 1: invalid message: "+field)
		}
	}
	_, err := outbox.Cancel(t.Context(), tx, "t", "")
	require.ErrorIs(t, err, outbox.ErrInvalid)
	require.Empty(t, enqueued(t, tx))
}

// The package and the SQL function each count an event's size, and must agree to the byte.
func TestPackageDrawsTheSizeLimitWhereSQLDoes(t *testing.T) {
	t.Parallel()
	tx := rig.NewOutbox(t).Begin()
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 20 {
		m := message(n, 1)
		m.IdempotencyKey = strings.Repeat("k", n)
		for range random.IntN(4 * (n + 1)) {
			h := outbox.Header{Key: strings.Repeat("h", 1+random.IntN(8))}
			if n%2 == 0 || random.IntN(4) > 0 {
				h.Value = make([]byte, random.IntN(200))
			}
			m.Headers = append(m.Headers, h)
		}
		run(t, tx, "SAVEPOINT measure")
		_, err := outbox.Enqueue(t.Context(), tx, m)
		require.NoError(t, err)
		var size int
		require.NoError(t, tx.QueryRow(t.Context(), "SELECT size FROM outbox.events").Scan(&size))
		run(t, tx, "ROLLBACK TO measure")

		m.Value = make([]byte, 1048000-size+2)
		_, err = outbox.Enqueue(t.Context(), tx, m)
		require.ErrorIs(t, err, outbox.ErrInvalid)
		m.Value = m.Value[1:]
		_, err = outbox.Enqueue(t.Context(), tx, m)
		require.NoError(t, err)
		run(t, tx, "ROLLBACK TO measure")
	}
	run(t, tx, "SELECT outbox.configure(max_event_bytes => 2000000)")
	_, err := outbox.Enqueue(t.Context(), tx, message(1, 1999999))
	require.NoError(t, err)
}

func TestBatchesKeepTheirOrderInFewRoundTrips(t *testing.T) {
	t.Parallel()
	config := rig.NewOutbox(t).Pool.Config().ConnConfig
	counter := &queryCounter{}
	config.Tracer = counter
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(t.Context())

	for _, batch := range []struct{ count, size, roundTrips int }{{0, 0, 0}, {1, 10, 1}, {5000, 100, 1}, {35, 1000000, 2}} {
		tx, err := conn.Begin(t.Context())
		require.NoError(t, err)
		counter.queries = 0
		count, err := outbox.Enqueue(t.Context(), tx, messages(batch.count, batch.size)...)
		require.NoError(t, err)
		require.Equal(t, batch.count, count)
		require.Equal(t, batch.roundTrips, counter.queries)
		var inPlace int
		require.NoError(t, tx.QueryRow(t.Context(), `
			SELECT count(*) FROM (SELECT *, row_number() OVER (ORDER BY id) - 1 AS n FROM outbox.enqueued()) AS e
			WHERE key = n::text::bytea AND length(payload) = $1 AND btrim(payload, set_byte('x', 0, n::int % 256)) = ''`, batch.size).Scan(&inPlace))
		require.Equal(t, batch.count, inPlace)
		require.NoError(t, tx.Rollback(t.Context()))
	}
}

func TestTraceContextComesFromTheContext(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": parent, "tracestate": "a=b"})
	shared := append(make([]outbox.Header, 0, 8), outbox.Header{Key: "h", Value: []byte("1")})
	msgs := messages(2, 0)
	msgs[0].Headers, msgs[1].Headers = shared, []outbox.Header{{Key: "traceparent", Value: []byte("mine")}}

	tx := rig.NewOutbox(t).Begin()
	_, err := outbox.Enqueue(ctx, tx, msgs...)
	require.NoError(t, err)
	require.Equal(t, "t key=`0` value=`` header[`h`]=`1` header[`traceparent`]=`"+parent+"` header[`tracestate`]=`a=b`\n"+
		"t key=`1` value=`` header[`traceparent`]=`mine`\n", outboxtest.Format(enqueued(t, tx)))
	require.Len(t, msgs[0].Headers, 1, "the caller's messages are unchanged")
	require.Zero(t, shared[:2][1], "and so is the room behind its headers")
}

func TestSetUpMistakesNameTheirRemedy(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	_, err := outbox.Enqueue(t.Context(), db.Begin(), message(1, 1))
	require.ErrorContains(t, err, "relay migrate")

	tx := rig.Connect(t, db.Migrate().As(db.NewRole())).Begin()
	_, err = outbox.Enqueue(t.Context(), tx, message(1, 1))
	require.ErrorContains(t, err, "grant_access")
}

func TestOutboxtestSeesWhatWasEnqueued(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), rig.NewOutbox(t)
	payOrder := func(tx pgx.Tx, id int) error {
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Key: fmt.Append(nil, id), Value: []byte("paid")})
		return err
	}
	tx := db.Begin()

	require.NoError(t, payOrder(tx, 42))
	msgs, err := outboxtest.Enqueued(ctx, tx)
	require.NoError(t, err)
	require.Equal(t, []outbox.Message{{Topic: "orders", Key: []byte("42"), Value: []byte("paid")}}, msgs)

	require.Empty(t, pending(t, db))
	require.NoError(t, tx.Commit(ctx))
	pool, err := sql.Open("postgres", db.URL)
	require.NoError(t, err)
	defer pool.Close()
	committed, err := outboxtest.PendingSQL(ctx, pool)
	require.NoError(t, err)
	require.Equal(t, msgs, committed)
}

func BenchmarkEnqueue(b *testing.B) {
	for _, count := range []int{1, 10, 1000, 100000} {
		b.Run(fmt.Sprint(count, "x256B"), func(b *testing.B) {
			tx, msgs := rig.NewOutbox(b).Begin(), messages(count, 256)
			for b.Loop() {
				_, err := outbox.Enqueue(b.Context(), tx, msgs...)
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "µs/event")
		})
	}
}
