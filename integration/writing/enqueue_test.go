package writing_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

func TestEnqueueRefusesByName(t *testing.T) {
	t.Parallel()
	db := writerOf(t, rig.NewOutbox(t))
	for argument, calls := range map[string][]string{
		"topic": {
			`NULL, 'k', 'v'`, `'', 'k', 'v'`, `'.', 'k', 'v'`, `'..', 'k', 'v'`, `'a b', 'k', 'v'`, `'é', 'k', 'v'`,
			`E'a\n', 'k', 'v'`, `repeat('a', 250), 'k', 'v'`,
			`'outbox-relay.shop', 'k', 'v'`, `'outbox-relay_shop', 'k', 'v'`, `'__consumer_offsets', 'k', 'v'`,
		},
		"key": {`'t', '\x6b', 'v'`, `'t', '\x', 'v'`, `'t', 1.5, 'v'`, `'t', now(), 'v'`, `'t', true, 'v'`, `'t', ARRAY[1], 'v'`},
		"payload": {
			`'t', 'k', '\x00FF'`, `'t', 'k', NULL`, `'t', 'k', NULL::bytea`, `'t', 'k', NULL::json`, `'t', 'k', NULL::jsonb`,
			`'t', 'k', NULL, tombstone => NULL`, `'t', 'k', repeat('v', 1048000)`, `'t', repeat('k', 1048000), 'v'`,
			`'t', 'k', 'v', jsonb_build_object('h', repeat('v', 1048000))`,
		},
		"tombstone": {`'t', NULL, NULL, tombstone => true`, `'t', 'k', 'v', tombstone => true`, `'t', 'k', '', tombstone => true`},
		"headers": {
			`'t', 'k', 'v', '"text"'`, `'t', 'k', 'v', '1'`, `'t', 'k', 'v', '{"a": 1}'`, `'t', 'k', 'v', '{"a": {}}'`,
			`'t', 'k', 'v', '{"a": ["x"]}'`, `'t', 'k', 'v', '{"": "x"}'`, `'t', 'k', 'v', '["a"]'`, `'t', 'k', 'v', '[null]'`,
			`'t', 'k', 'v', '[{"key": "a"}]'`, `'t', 'k', 'v', '[{"value": "a"}]'`, `'t', 'k', 'v', '[{"key": "a", "base64": "!"}]'`,
			`'t', 'k', 'v', '[{"key": "a", "base64": "AAE"}]'`, `'t', 'k', 'v', '[{"key": "a", "value": "x", "base64": "AAE="}]'`,
			`'t', 'k', 'v', '{"Idempotency-Key": "x"}'`, `'t', 'k', 'v', '[{"key": "outbox-source", "value": "x"}]'`,
		},
		"partition":       {`'t', 'k', 'v', partition => -1`},
		"idempotency_key": {`'t', 'k', 'v', idempotency_key => ''`, `'t', 'k', 'v', idempotency_key => repeat('é', 513)`},
		"deliver_at":      {`'t', 'k', 'v', deliver_at => 'infinity'`},
	} {
		for _, call := range calls {
			failure := refusal(t, db, "SELECT outbox.enqueue("+call+")")
			require.Equal(t, "22023", failure.Code, call)
			require.True(t, strings.HasPrefix(failure.Message, "outbox.enqueue: "+argument+" "), "%s: %s", call, failure.Message)
			require.Less(t, len(failure.Message), 250, "the error repeats a large argument")
		}
	}
	require.Contains(t, refusal(t, db, `SELECT outbox.enqueue('t', 'k', '\x00')`).Hint, "bytea")
	require.Empty(t, pending(t, db))
}

func TestEnqueueStoresWhatItIsGiven(t *testing.T) {
	t.Parallel()
	db := writerOf(t, rig.NewOutbox(t))
	for call, want := range map[string]string{
		`'t', 'ké', 'vé'`:                                        "t key=`ké` value=`vé`",
		`'t', NULL, ''`:                                          "t key=null value=``",
		`'t', '', ''::bytea`:                                     "t key=`` value=``",
		`'t', 'k'::varchar, 'v'::varchar`:                        "t key=`k` value=`v`",
		`'t', '\x00'::bytea, '\xff'::bytea`:                      `t key="\x00" value="\xff"`,
		`'t', '\x0', '\xyz\n'`:                                   "t key=`\\x0` value=`\\xyz\\n`",
		`'t', 7::smallint, 'v'`:                                  "t key=`7` value=`v`",
		`'t', -7, 'v'`:                                           "t key=`-7` value=`v`",
		`'t', 9223372036854775807, 'v'`:                          "t key=`9223372036854775807` value=`v`",
		`'t', NULL::uuid, 'v'`:                                   "t key=null value=`v`",
		`'t', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid, 'v'`: "t key=`a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11` value=`v`",

		`'t', 1, '{"b":1.10,  "a":2}'`:        "t key=`1` value=`{\"b\":1.10,  \"a\":2}`",
		`'t', 1, '{"b":1.10,  "a":2}'::json`:  "t key=`1` value=`{\"b\":1.10,  \"a\":2}`",
		`'t', 1, '{"b":1.10,  "a":2}'::jsonb`: "t key=`1` value=`{\"a\": 2, \"b\": 1.10}`",
		`'t', 1, 'null'::jsonb`:               "t key=`1` value=`null`",

		`'t', 1, NULL, tombstone => true`:        "t key=`1` value=null",
		`'t', 1, 'v', partition => 0`:            "t key=`1` value=`v` partition=0",
		`'t', 1, 'v', deliver_at => '-infinity'`: "t key=`1` value=`v`",
		`'t', 1, 'v', 'null'`:                    "t key=`1` value=`v`",
		`'t', 1, 'v', '{}'`:                      "t key=`1` value=`v`",
		`'t', 1, 'v', '{"a": "", "n": null}'`:    "t key=`1` value=`v` header[`a`]=`` header[`n`]=null",
		`'t', 1, 'v', '[{"key": "z", "value": "x"}, {"key": "z", "base64": "AAE="}, {"key": "a", "value": null}]'`: "t key=`1` value=`v` " +
			"header[`z`]=`x` header[`z`]=\"\\x00\\x01\" header[`a`]=null",
		`payload => 'v', key => 1, topic => 'A.z_0-9', idempotency_key => 'i'`: "A.z_0-9 key=`1` value=`v` idempotency-key=`i`",
	} {
		tx := db.Begin()
		run(t, tx, "SELECT outbox.enqueue("+call+")")
		require.Equal(t, want+"\n", outboxtest.Format(enqueued(t, tx)), call)
		require.NoError(t, tx.Rollback(t.Context()))
	}
}

func TestSizeLimitIsExactAndCanBeRaised(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	writer := writerOf(t, db)
	const call = "SELECT outbox.enqueue(repeat('t', 249), 'k', repeat('v', $1))"
	writer.Exec(call, 1047999)
	require.Contains(t, refusal(t, writer, call, 1048000).Message, "1048001 bytes")
	db.Exec("SELECT outbox.configure(max_event_bytes => 2000000)")
	writer.Exec(call, 1999999)
	require.Contains(t, refusal(t, writer, call, 2000000).Message, "limit of 2000000")
}

func TestPendingShowsCommittedEventsAndOnesOwn(t *testing.T) {
	t.Parallel()
	db := writerOf(t, rig.NewOutbox(t))
	const payloads = "SELECT string_agg(convert_from(payload, 'UTF8'), ' ' ORDER BY id) FROM outbox.pending"
	mine, theirs := db.Begin(), db.Begin()
	run(t, mine, `SELECT outbox.enqueue('t', 1, 'mine');
		SAVEPOINT s; SELECT outbox.enqueue('t', 1, 'undone'); ROLLBACK TO s;
		SELECT outbox.enqueue('t', 1, 'later', deliver_at => '2999-01-01Z')`)
	run(t, theirs, "SELECT outbox.enqueue('t', 1, 'theirs')")
	db.Exec("SELECT outbox.enqueue('t', 1, 'committed'), outbox.enqueue('t', 1, 'scheduled', deliver_at => '2999-01-01Z')")

	var seen string
	require.NoError(t, mine.QueryRow(t.Context(), payloads+" WHERE state = 'queued'").Scan(&seen))
	require.Equal(t, "mine committed", seen)
	require.Equal(t, "committed scheduled", rig.Value[string](db, payloads))
	require.Equal(t, "t key=`1` value=`mine`\nt key=`1` value=`later` deliver-at=2999-01-01T00:00:00Z\n", outboxtest.Format(enqueued(t, mine)))
	require.Empty(t, enqueued(t, db.Begin()))
}

func TestTrapsThatPostgresLeaves(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)

	tx := db.Begin()
	run(t, tx, "WITH unused AS (SELECT outbox.enqueue('t', 1, 'v')) SELECT 1")
	require.Empty(t, enqueued(t, tx), "a call in an unreferenced CTE never runs")

	run(t, tx, `SELECT outbox.enqueue('t', 1, '"a\\b"'::bytea), outbox.enqueue('t', 1, '"a\\b"')`)
	msgs := enqueued(t, tx)
	require.Equal(t, `"a\b"`, string(msgs[0].Value), "a cast to bytea reads backslashes as escapes")
	require.Equal(t, `"a\\b"`, string(msgs[1].Value))

	tx = db.Begin()
	run(t, tx, "SELECT outbox.enqueue('t', n, 'v') FROM generate_series(1, 500) AS n ORDER BY md5(n::text)")
	var keys []string
	for _, m := range enqueued(t, tx) {
		keys = append(keys, string(m.Key))
	}
	require.Equal(t, rig.Value[[]string](db, "SELECT array_agg(n::text ORDER BY md5(n::text)) FROM generate_series(1, 500) AS n"), keys)
}
