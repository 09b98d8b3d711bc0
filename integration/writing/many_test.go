package writing_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox"
)

func TestEnqueueManyStoresWhatEnqueueWould(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	const stored = `SELECT array_agg((topic, key, payload, headers, size, partition, idempotency_key, slot)::text ORDER BY id)
		FROM outbox.events WHERE xid = (SELECT xid FROM outbox.events ORDER BY id DESC LIMIT 1)`
	writer := writerOf(t, db)
	for _, c := range []struct{ keys, payloads, headers string }{
		{`ARRAY['ké', '', NULL, '\x0']`, `ARRAY['vé', '', 'NULL', '\xyz']`, `NULL`},
		{`ARRAY['\x00', '', NULL]::bytea[]`, `ARRAY['\xff', '', '\x5c7830']::bytea[]`, `'{"a": "", "n": null}'`},
		{`ARRAY[7, -7]`, `ARRAY['{"b":1.10,  "a":2}', 'null']::json[]`, `'[{"key": "z", "base64": "AAE="}]'`},
		{`ARRAY[9223372036854775807]`, `ARRAY['{"b":1.10,  "a":2}']::jsonb[]`, `'{}'`},
		{`ARRAY['A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11']::uuid[]`, `ARRAY['v']::varchar[]`, `NULL`},
		{`'[5:6]={1,2}'::smallint[]`, `'[0:1]={a,b}'::text[]`, `NULL`},
		{`NULL::text[]`, `ARRAY(SELECT md5(n::text) FROM generate_series(1, 500) AS n)`, `NULL`},
		{`ARRAY['k']`, `ARRAY[repeat('v', 1047999)]`, `NULL`},
	} {
		writer.Exec("SELECT outbox.enqueue('t', k, p, " + c.headers + ") FROM unnest(" + c.keys + ", " + c.payloads + ") AS given (k, p)")
		want := rig.Value[[]string](db, stored)
		before := db.Int("SELECT count(*) FROM outbox.events")
		require.Equal(t, len(want), writer.Int("SELECT outbox.enqueue_many('t', "+c.keys+", "+c.payloads+", "+c.headers+")"), c)
		require.Equal(t, before+len(want), db.Int("SELECT count(DISTINCT uuid) FROM outbox.events"), c)
		require.Equal(t, want, rig.Value[[]string](db, stored), c)
	}
	require.Zero(t, writer.Int("SELECT outbox.enqueue_many('t', NULL, '{}'::text[])"))
}

func TestEnqueueManyRefusesByName(t *testing.T) {
	t.Parallel()
	owner := rig.NewOutbox(t)
	db := writerOf(t, owner)
	const tooLarge = `'t', NULL, ARRAY['v', repeat('v', 1048001)]`
	for argument, calls := range map[string][]string{
		"topic": {`NULL, NULL, ARRAY['v']`, `'a b', NULL, ARRAY['v']`, `'outbox-relay.shop', NULL, ARRAY['v']`},
		"keys": {
			`'t', ARRAY['k', '\x6b'], ARRAY['v', 'v']`, `'t', ARRAY[1.5], ARRAY['v']`, `'t', ARRAY[1], ARRAY['v', 'v']`,
			`'t', ARRAY[1, 2], ARRAY['v']`, `'t', '{}'::text[], ARRAY['v']`, `'t', ARRAY[[1], [2]], ARRAY['v', 'v']`,
		},
		"payloads": {`'t', NULL, NULL::text[]`, `'t', NULL, ARRAY['v', NULL]`, `'t', NULL, ARRAY['v', '\x00FF']`, `'t', NULL, ARRAY[1]`},
		"payload":  {tooLarge, `'t', NULL, ARRAY['v'], jsonb_build_object('h', repeat('v', 1048000))`},
		"headers":  {`'t', NULL, ARRAY['v'], '{"a": 1}'`, `'t', NULL, ARRAY['v'], '{"outbox-source": "x"}'`},
	} {
		for _, call := range calls {
			failure := refusal(t, db, "SELECT outbox.enqueue_many("+call+")")
			require.Equal(t, "22023", failure.Code, call)
			require.True(t, strings.HasPrefix(failure.Message, "outbox.enqueue: "+argument+" "), "%s: %s", call, failure.Message)
		}
	}
	require.Empty(t, pending(t, db))
	owner.Exec("SELECT outbox.configure(max_event_bytes => 2000000)")
	require.Equal(t, 2, db.Int("SELECT outbox.enqueue_many("+tooLarge+")"))
}

// Each batch is alike but for one detail, which the single INSERT must not lose.
func TestNearlyAlikeMessagesSurviveEachDriver(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, begin func() session) {
		s := begin()
		var want []outbox.Message
		for _, change := range []func(*outbox.Message){
			func(*outbox.Message) {},
			func(m *outbox.Message) { m.Topic = "other" },
			func(m *outbox.Message) { m.Headers = nil },
			func(m *outbox.Message) { m.Headers = []outbox.Header{{Key: "h"}} },
			func(m *outbox.Message) { m.Headers = []outbox.Header{{Key: "H", Value: []byte{}}} },
			func(m *outbox.Message) { m.IdempotencyKey = rig.Name("key") },
			func(m *outbox.Message) { m.Partition = new(int32(0)) },
			func(m *outbox.Message) { m.Value, m.Tombstone = nil, true },
			func(m *outbox.Message) { m.DeliverAt = time.Date(2999, 1, 2, 3, 4, 5, 0, time.UTC) },
		} {
			msgs := slices.Clone(awkwardMessages()[:4])
			for i, m := range msgs {
				msgs[i] = outbox.Message{Topic: "t", Key: m.Key, Value: m.Value, Headers: []outbox.Header{{Key: "h", Value: []byte{}}}}
			}
			change(&msgs[3])
			count, err := s.enqueue(msgs...)
			require.NoError(t, err)
			require.Equal(t, len(msgs), count)
			want = append(want, msgs...)
		}
		stored, err := s.enqueued()
		require.NoError(t, err)
		require.Equal(t, want, stored)

		count, err := s.enqueue(want[0], want[1])
		require.NoError(t, err, "a batch without a single byte of data")
		require.Equal(t, 2, count)
	})
}
