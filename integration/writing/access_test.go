package writing_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

const openToPublic = `
	SELECT coalesce(array_agg(name), '{}') FROM (
		SELECT oid::regclass::text, relacl FROM pg_class WHERE relnamespace = 'outbox'::regnamespace
		UNION ALL
		SELECT oid::regprocedure::text, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace
		UNION ALL
		SELECT nspname::text, nspacl FROM pg_namespace WHERE nspname = 'outbox'
	) AS object (name, acl), aclexplode(acl) WHERE grantee = 0`

func TestNothingIsOpenToPublic(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	db.Exec(`ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO PUBLIC`)
	db.Migrate()
	db.Exec("CREATE TABLE legacy (id uuid, aggregatetype text, aggregateid text, payload jsonb); SELECT outbox.adopt('legacy')")
	require.Empty(t, rig.Value[[]string](db, openToPublic))

	stranger := rig.Connect(t, db.As(db.NewRole()))
	require.Equal(t, "42501", refusal(t, stranger, "SELECT outbox.enqueue('t', 1, 'v')").Code)
	require.Contains(t, refusal(t, db, "SELECT outbox.grant_access('public', 'writer')").Message, "does not exist")
}

func TestWriterCanOnlyWrite(t *testing.T) {
	t.Parallel()
	writer := writerOf(t, rig.NewOutbox(t))
	require.Equal(t, []string{"cancel", "enqueue", "enqueue_many", "enqueued", "held_back", "refuse", "schema_version", "text_bytes"}, rig.Value[[]string](writer, `
		SELECT array_agg(DISTINCT proname::text ORDER BY proname::text) FROM pg_proc
		WHERE pronamespace = 'outbox'::regnamespace AND has_function_privilege(oid, 'EXECUTE')`))
	require.Equal(t, []string{"pending", "settings"}, rig.Value[[]string](writer, `
		SELECT array_agg(relname::text ORDER BY relname) FROM pg_class
		WHERE relnamespace = 'outbox'::regnamespace AND has_table_privilege(oid, 'SELECT')`))
	require.Zero(t, writer.Int(`SELECT count(*) FROM pg_class
		WHERE relnamespace = 'outbox'::regnamespace AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')`))
}

func TestCallersSearchPathChangesNothing(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	require.Empty(t, rig.Value[[]string](db, `SELECT ARRAY(SELECT proname::text FROM pg_proc
		WHERE pronamespace = 'outbox'::regnamespace AND prosecdef AND prosqlbody IS NULL
		AND 'search_path=pg_catalog, pg_temp' <> ALL (coalesce(proconfig, '{}')))`), "SECURITY DEFINER without a fixed search_path")

	// Each decoy shadows something that enqueue uses, and fails if it is reached.
	db.Exec("CREATE SCHEMA decoy; GRANT USAGE ON SCHEMA decoy TO PUBLIC")
	for _, signature := range []string{
		"convert_to(text, name) RETURNS bytea", "octet_length(text) RETURNS int", "octet_length(bytea) RETURNS int",
		"starts_with(text, text) RETURNS bool", "sha256(bytea) RETURNS bytea", "now() RETURNS timestamptz",
		"nextval(regclass) RETURNS bigint", "gen_random_uuid() RETURNS uuid", "jsonb_typeof(jsonb) RETURNS text",
		"pg_sequence_last_value(regclass) RETURNS bigint", "matches(text, text) RETURNS bool", "remainder(int, int) RETURNS int",
	} {
		db.Exec("CREATE FUNCTION decoy." + signature + " LANGUAGE plpgsql AS $$ BEGIN RAISE 'a decoy ran as %', current_user; END $$")
	}
	db.Exec(`CREATE OPERATOR decoy.~ (FUNCTION = decoy.matches, LEFTARG = text, RIGHTARG = text);
		CREATE OPERATOR decoy.= (FUNCTION = decoy.matches, LEFTARG = text, RIGHTARG = text);
		CREATE OPERATOR decoy.% (FUNCTION = decoy.remainder, LEFTARG = int, RIGHTARG = int)`)

	tx := writerOf(t, db).Begin()
	run(t, tx, `SET LOCAL search_path = decoy, pg_temp, pg_catalog;
		CREATE TEMP TABLE events (); CREATE TEMP TABLE settings (); CREATE TEMP TABLE text (); CREATE TEMP TABLE bytea ()`)
	run(t, tx, `SELECT outbox.enqueue('t', '\xk', '\xv', '{"h": "1"}', 'i'), outbox.enqueue('t', 2, '2'::json), outbox.enqueue('t', 3, '3'::jsonb),
		outbox.enqueue('t', 4, '4', NULL, 'later', deliver_at => '2999-01-01'), outbox.enqueue_many('t', ARRAY[5], ARRAY['5'])`)
	run(t, tx, "SELECT outbox.cancel('t', 'later'); SELECT FROM outbox.pending; DISCARD TEMP; RESET search_path")
	require.Equal(t, "t key=`\\xk` value=`\\xv` header[`h`]=`1` idempotency-key=`i`\nt key=`2` value=`2`\nt key=`3` value=`3`\nt key=`5` value=`5`\n",
		outboxtest.Format(enqueued(t, tx)))
	require.NoError(t, tx.Rollback(t.Context()))
}
