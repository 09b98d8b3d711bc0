package adopting_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

const insertRow = "INSERT INTO outbox VALUES (gen_random_uuid(), 'order', $1, 'Paid', '1')"

func newLegacy(t *testing.T) *rig.Database {
	db := rig.NewOutbox(t)
	db.Exec(debezium.CreateTable)
	return db
}

func command(t *testing.T, db *rig.Database, args ...string) rig.Result {
	return rig.Run(t, rig.Env(db.URL, nil), args...)
}

func succeed(t *testing.T, db *rig.Database, args ...string) string {
	t.Helper()
	return rig.Succeed(t, rig.Env(db.URL, nil), args...)
}

func pendingKeys(db *rig.Database) []string {
	return rig.Value[[]string](db, "SELECT ARRAY(SELECT convert_from(key, 'UTF8') FROM outbox.pending ORDER BY id)")
}

func publishers(db *rig.Database) []string {
	return rig.Value[[]string](db, `SELECT ARRAY(SELECT DISTINCT pubname::text FROM pg_publication JOIN pg_publication_tables USING (pubname)
		WHERE pubinsert AND schemaname = 'public' ORDER BY 1)`)
}

func TestEachCommittedInsertIsEnqueuedInCommitOrder(t *testing.T) {
	t.Parallel()
	db := newLegacy(t)
	db.Exec(insertRow, "before")
	succeed(t, db, "adopt", "public.outbox")
	role := db.NewRole()
	db.Exec("GRANT ALL ON outbox TO " + role)
	app := rig.Connect(t, db.As(role))

	slow := app.Begin()
	_, err := slow.Exec(t.Context(), insertRow, "inserted first, committed last")
	require.NoError(t, err)
	app.Exec(`BEGIN;
		INSERT INTO outbox SELECT gen_random_uuid(), 'order', 'large and deleted', 'Paid', jsonb_agg(md5(n::text)) FROM generate_series(1, 5000) AS n;
		DELETE FROM outbox WHERE aggregateid = 'large and deleted';
		SAVEPOINT s; INSERT INTO outbox VALUES (gen_random_uuid(), 'order', 'undone', 'Paid', '1'); ROLLBACK TO s;
		INSERT INTO outbox VALUES (gen_random_uuid(), 'order', 'updated', 'Paid', '1');
		UPDATE outbox SET aggregateid = 'ignored';
		INSERT INTO outbox SELECT * FROM outbox ON CONFLICT DO NOTHING;
		COMMIT`)
	_, err = app.Pool.CopyFrom(t.Context(), pgx.Identifier{"outbox"}, []string{"id", "aggregatetype", "aggregateid", "type"},
		pgx.CopyFromRows([][]any{{[16]byte{1}, "order", "copied", "Paid"}}))
	require.NoError(t, err)
	require.NoError(t, slow.Commit(t.Context()))

	require.Equal(t, []string{"large and deleted", "updated", "copied", "inserted first, committed last"}, pendingKeys(db))
	require.Equal(t, 5000*36, db.Int("SELECT max(length(payload)) FROM outbox.pending"))

	_, err = app.Pool.Exec(t.Context(), "INSERT INTO outbox VALUES (gen_random_uuid(), 'no topic', 'k', 'Paid', '1')")
	require.ErrorContains(t, err, "not a legal Kafka topic name")
}

func TestNamesStayNames(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	const table = `"My 'Events' $$; %s"`
	db.Exec(`CREATE TABLE ` + table + ` ("I'd" int, "%I $$" text, "a""b\" text, trace text) PARTITION BY HASH ("I'd");
		CREATE TABLE part PARTITION OF ` + table + ` FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		CREATE PUBLICATION "Their's" FOR TABLE ` + table + ` WITH (publish = 'insert')`)
	flags := []string{"adopt", table, "--id-column", "I'd", "--key-column", "%I $$", "--payload-column", `a"b\`, "--publication", "Their's",
		"--header-columns", ` I'd : it's:\ ,`, "--trace-column", "trace", "--topic"}
	succeed(t, db, append(flags, "first")...)
	require.Empty(t, publishers(db))
	db.Exec(succeed(t, db, append(flags, " second\n", "--print")...))

	tx := db.Begin()
	_, err := tx.Exec(t.Context(), "INSERT INTO "+table+` VALUES (1, '\x00', '\x01', $1), (2, 'k', 'v', NULL)`,
		"#Thu Jan 01\r\ntraceparent=00-ab-cd-01\r\ntracestate=a\\=b\n")
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), "SET CONSTRAINTS outbox_relay IMMEDIATE")
	require.NoError(t, err)
	msgs, err := outboxtest.Enqueued(t.Context(), tx)
	require.NoError(t, err)
	require.Equal(t, "second key=`\\x00` value=`\\x01` header[`id`]=`1` header[`it's:\\`]=`1` header[`traceparent`]=`00-ab-cd-01` header[`tracestate`]=`a=b`\n"+
		"second key=`k` value=`v` header[`id`]=`2` header[`it's:\\`]=`2`\n", outboxtest.Format(msgs))
	require.NoError(t, tx.Rollback(t.Context()))

	require.JSONEq(t, `{"table": "\"My 'Events' $$; %s\"", "adopted": false, "publication": "Their's"}`,
		succeed(t, db, "adopt", table, "--undo", "--publication", "Their's", "--json"))
	require.Equal(t, []string{"Their's"}, publishers(db))
	require.Zero(t, db.Int("SELECT count(*) FROM pg_proc WHERE prorettype = 'trigger'::regtype AND starts_with(proname, 'adopted_') AND pronamespace = 'outbox'::regnamespace"))
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	db := newLegacy(t)
	db.Exec(`ALTER TABLE outbox ADD price numeric; CREATE VIEW seen AS SELECT * FROM outbox;
		CREATE PUBLICATION warehouse FOR TABLE outbox; CREATE PUBLICATION everything FOR ALL TABLES`)
	for _, mistake := range []struct {
		args string
		exit int
		says string
	}{
		{"", 2, "name one table"},
		{"outbox seen", 2, "name one table"},
		{"outbox --topic outbox.event.", 2, "shell"},
		{"outbox --topic=", 2, "--topic is empty"},
		{"outbox --undo --json-key", 2, "--json-key"},
		{"outbox --no-publication --publication warehouse", 2, "--no-publication"},
		{"missing", 1, `"missing" does not exist`},
		{"seen", 1, "not a table"},
		{"outbox --key-column aggregate_id", 1, "Its columns are id, aggregatetype, aggregateid"},
		{"outbox --no-publication --key-column price", 1, "numeric"},
		{"outbox --no-publication --partition-column type", 1, "cannot be the partition"},
		{"outbox --topic a/{}", 1, "legal Kafka topic"},
		{"outbox --header-columns type:outbox-type", 1, "reserved"},
		{"outbox", 1, "everything, warehouse"},
		{"outbox --publication everything", 1, "--mute-publication"},
		{"outbox --undo", 1, "not adopted"},
	} {
		result := command(t, db, append([]string{"adopt"}, strings.Fields(mistake.args)...)...)
		require.Equal(t, mistake.exit, result.ExitCode, mistake.args)
		require.Contains(t, result.Stderr, mistake.says)
	}
	db.Exec(insertRow, "k")
	require.Empty(t, pendingKeys(db))
	require.Equal(t, []string{"everything", "warehouse"}, publishers(db))

	succeed(t, db, "adopt", "outbox", "--no-publication")
	require.Equal(t, []string{"everything", "warehouse"}, publishers(db))
	require.Contains(t, command(t, db, "adopt", "outbox", "--undo").Stderr, "nobody would publish")
	db.Exec(insertRow, "still adopted")
	require.Equal(t, []string{"still adopted"}, pendingKeys(db))

	succeed(t, db, "adopt", "outbox", "--publication", "warehouse")
	require.Equal(t, []string{"everything"}, publishers(db), "an adopted table can still leave a publication")

	bare := rig.NewDatabase(t)
	require.Contains(t, command(t, bare, "adopt", "outbox").Stderr, "relay migrate")
}

func TestLongTransactionDelaysAdoptionButNotWriters(t *testing.T) {
	t.Parallel()
	db := newLegacy(t)
	long := db.Begin()
	_, err := long.Exec(t.Context(), insertRow, "long")
	require.NoError(t, err)

	adoption := rig.Start(t, rig.Env(db.URL, nil), "adopt", "outbox")
	adoption.WaitLog("waiting for transactions")
	db.Exec(insertRow, "meanwhile")
	require.NoError(t, long.Commit(t.Context()))
	require.Zero(t, adoption.Wait(), adoption.Log())
	db.Exec(insertRow, "after")
	require.Equal(t, []string{"after"}, pendingKeys(db))
}

func TestTablesOfAMutedPublicationGoBackTogether(t *testing.T) {
	t.Parallel()
	db := newLegacy(t)
	db.Exec("CREATE TABLE other (LIKE outbox); CREATE PUBLICATION dbz_publication FOR ALL TABLES")
	db.Exec("SELECT outbox.adopt('outbox', mute_publication => true); SELECT outbox.adopt('other', publication => '')")
	require.Empty(t, publishers(db))
	require.Contains(t, command(t, db, "adopt", "outbox", "--undo").Stderr, "published twice")
	db.Exec("SELECT outbox.unadopt('other', publication => ''); SELECT outbox.unadopt('outbox')")
	require.Equal(t, []string{"dbz_publication"}, publishers(db))
	require.True(t, rig.Value[bool](db, "SELECT pubupdate AND pubdelete AND pubtruncate FROM pg_publication"))
}
