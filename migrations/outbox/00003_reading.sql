-- How the relay reads. The cursor is (last_id, snapshot, floor), and a
-- transaction is pending if it has a row above last_id, or a row above floor
-- and an xid that is unfinished in snapshot.
--
-- Sets of xids are multiranges, and each range is one index scan: an array of
-- xids, or an open-ended bound, leaves the planner a choice that it can get wrong.

-- +goose Up

-- The xids whose work a snapshot does not see.
-- +goose StatementBegin
CREATE FUNCTION outbox.unfinished_xids(snapshot pg_snapshot) RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    xids int8multirange := int8multirange(int8range(pg_catalog.pg_snapshot_xmax(snapshot)::text::bigint, 9223372036854775807));
BEGIN
    IF pg_catalog.pg_snapshot_xmin(snapshot) = pg_catalog.pg_snapshot_xmax(snapshot) THEN
        RETURN xids;
    END IF;
    RETURN xids + (
        SELECT coalesce(pg_catalog.range_agg(int8range(xid::text::bigint, xid::text::bigint, '[]')), '{}')
        FROM pg_catalog.pg_snapshot_xip(snapshot) AS xid);
END $$;
-- +goose StatementEnd

-- Leaving out those that still run keeps an open bulk writer from costing each poll a scan of its rows.
CREATE FUNCTION outbox.finished_since(snapshot pg_snapshot) RETURNS int8multirange LANGUAGE sql STABLE
RETURN outbox.unfinished_xids(snapshot) - outbox.unfinished_xids(pg_current_snapshot());

CREATE TYPE outbox.read_event AS (
    id bigint, xid xid8, created_at timestamptz, uuid uuid, size integer, partition integer,
    topic text, key bytea, payload bytea, headers bytea[], idempotency_key text);

-- Whether history still holds the row that a cursor ended on. Retention may
-- have removed it, but only after the mirror recorded it.
-- +goose StatementBegin
CREATE FUNCTION outbox.has_anchor(anchor_id bigint, anchor_uuid uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    IF anchor_id = 0 OR anchor_uuid = (
        SELECT uuid FROM outbox.events WHERE id >= anchor_id AND id <= anchor_id AND uuid = anchor_uuid ORDER BY id LIMIT 1)
    THEN
        RETURN true;
    END IF;
    RETURN EXISTS (SELECT FROM outbox.state WHERE anchor = anchor_uuid);
END $$;
-- +goose StatementEnd

-- The first xid that was not yet assigned when this transaction first asked. A snapshot's xmax can be lower.
CREATE FUNCTION outbox.next_xid() RETURNS bigint LANGUAGE sql STABLE
RETURN pg_snapshot_xmin(pg_current_snapshot())::text::bigint + age(pg_snapshot_xmin(pg_current_snapshot())::xid);

-- The poll of an idle relay: has any transaction with events committed since
-- the snapshot? It asks again after each period, for as long as wait, and
-- returns the last snapshot that it judged. It needs READ COMMITTED.
-- +goose StatementBegin
CREATE FUNCTION outbox.await_news(INOUT seen pg_snapshot, floor bigint, wait interval, period interval, client_sees_pid bigint,
    OUT news boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seconds  constant float8 := date_part('epoch', period);
    drawn    constant bigint := pg_sequence_last_value('outbox.event_id');
    next_xid xid8;
    present  pg_snapshot;
    polls    integer := 0;
    slept    text;
BEGIN
    -- A pooler shows its clients another pid. Its connections may be scarce, so none is kept waiting.
    IF wait > '0' AND client_sees_pid = pg_backend_pid() THEN
        -- Nor may the wait be cancelled, or logged as slow.
        polls := trunc(date_part('epoch', least(wait,
            nullif(current_setting('statement_timeout'), '0')::interval / 2,
            nullif(current_setting('transaction_timeout', true), '0')::interval / 2,
            nullif(current_setting('log_min_duration_statement'), '-1')::interval / 2)) / seconds);
        next_xid := outbox.next_xid()::text;
    END IF;
    news := false;
    LOOP
        present := pg_current_snapshot();
        -- Once all who were writing at the start are judged, only a new id can be news.
        IF present::text <> seen::text AND (pg_snapshot_xmin(seen) >= next_xid
            AND pg_sequence_last_value('outbox.event_id') IS NOT DISTINCT FROM drawn) IS NOT TRUE THEN
            BEGIN
                news := EXISTS (SELECT FROM outbox.read_by_xid(outbox.finished_since(seen), floor, 9223372036854775807, 1, 1));
                -- Rolling this block back frees its locks, behind which DDL, and then writers, would queue.
                RAISE SQLSTATE 'OX000';
            EXCEPTION WHEN SQLSTATE 'OX000' THEN
                seen := present;
            END;
        END IF;
        EXIT WHEN news OR polls = 0;
        polls := polls - 1;
        slept := pg_sleep(seconds); -- cheaper than PERFORM
    END LOOP;
END $$;
-- +goose StatementEnd

-- The rows above after_id, in id order. Like the other reads it stops at
-- max_rows, or with the row that reaches max_bytes. It keeps its plan, and suits a few rows.
-- +goose StatementBegin
CREATE FUNCTION outbox.read_by_id(after_id bigint, max_rows integer, max_bytes bigint)
RETURNS SETOF outbox.read_event LANGUAGE plpgsql STABLE AS $$
DECLARE
    event outbox.read_event;
BEGIN
    FOR event IN
        SELECT id, xid, created_at, uuid, size, partition, topic, key, payload, headers, idempotency_key
        FROM outbox.events WHERE id > after_id ORDER BY id LIMIT max_rows
    LOOP
        RETURN NEXT event;
        max_bytes := max_bytes - event.size;
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.measure_ids(after_id bigint, upto_id bigint, OUT events integer, OUT bytes bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT count(*), coalesce(sum(size), 0) INTO events, bytes FROM outbox.events WHERE id > after_id AND id <= upto_id;
END $$;
-- +goose StatementEnd

-- The id up to which outbox.read_by_id would read. It detoasts nothing.
-- +goose StatementBegin
CREATE FUNCTION outbox.window_end(after_id bigint, max_rows integer, max_bytes bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    last_id bigint := after_id + max_rows;
    dense   record := outbox.measure_ids(after_id, last_id);
    bytes   bigint := dense.bytes;
BEGIN
    IF dense.events < max_rows THEN -- make up for the gaps
        SELECT coalesce(max(id), last_id), bytes + coalesce(sum(size), 0) INTO last_id, bytes
        FROM (SELECT id, size FROM outbox.events WHERE id > last_id ORDER BY id LIMIT max_rows - dense.events) AS e;
    END IF;
    -- A running sum is dear, and the relay picks max_rows so that it is seldom needed.
    IF bytes > max_bytes THEN
        SELECT id INTO last_id FROM (
            SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total
            FROM (SELECT id, size FROM outbox.events WHERE id > after_id ORDER BY id LIMIT max_rows) AS e
        ) AS e WHERE total >= max_bytes LIMIT 1;
    END IF;
    RETURN last_id;
END $$;
-- +goose StatementEnd

-- The same rows in any order, for a backlog. Postgres inlines this, so they
-- stream to the relay; a PL/pgSQL function would first store them all, at twice
-- the cost. Its caller needs the settings of outbox.measure_ids.
-- +goose StatementBegin
CREATE FUNCTION outbox.stream_by_id(after_id bigint, max_rows integer, max_bytes bigint)
RETURNS SETOF outbox.read_event LANGUAGE sql STABLE AS $$
    SELECT id, xid, created_at, uuid, size, partition, topic, key, payload, headers, idempotency_key
    FROM outbox.events WHERE id > after_id AND id <= (SELECT outbox.window_end(after_id, max_rows, max_bytes))
$$;
-- +goose StatementEnd

-- The rows of some xids with ids in (after_id, upto_id], in (xid, id) order.
-- The row comparison lets a page of a huge transaction start where the last one ended.
-- +goose StatementBegin
CREATE FUNCTION outbox.read_by_xid(xids int8multirange, after_id bigint, upto_id bigint, max_rows integer, max_bytes bigint)
RETURNS SETOF outbox.read_event LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    event outbox.read_event;
BEGIN
    FOR event IN
        SELECT e.* FROM unnest(xids) AS r, LATERAL (
            SELECT id, xid, created_at, uuid, size, partition, topic, key, payload, headers, idempotency_key FROM outbox.events
            WHERE (xid, id) > (lower(r)::text::xid8, after_id) AND xid < upper(r)::text::xid8 AND id > after_id AND id <= upto_id
            ORDER BY xid, id LIMIT max_rows) AS e
        LIMIT max_rows
    LOOP
        RETURN NEXT event;
        max_bytes := max_bytes - event.size;
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END $$;
-- +goose StatementEnd

-- Sums up, for each transaction of some xids, its rows with ids in (after_id, upto_id].
-- +goose StatementBegin
CREATE FUNCTION outbox.read_spans(xids int8multirange, after_id bigint, upto_id bigint)
RETURNS TABLE (xid xid8, created_at timestamptz, last_id bigint, events bigint, bytes bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN QUERY
    SELECT e.xid, e.created_at, max(e.id), count(*), sum(e.size)
    FROM unnest(xids) AS r, LATERAL (
        SELECT e.xid, e.created_at, e.id, e.size FROM outbox.events AS e
        WHERE e.xid >= lower(r)::text::xid8 AND e.xid < upper(r)::text::xid8 AND e.id > after_id AND e.id <= upto_id
        ORDER BY e.xid, e.id OFFSET 0) AS e
    GROUP BY e.xid, e.created_at;
END $$;
-- +goose StatementEnd

-- A row that is visible although its xid is unfinished came from another
-- cluster. Returns the highest such id, or floor if that is higher.
-- +goose StatementBegin
CREATE FUNCTION outbox.raise_floor(floor bigint) RETURNS bigint LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN greatest(floor, (
        SELECT max(e.id) FROM unnest(outbox.unfinished_xids(pg_current_snapshot())) AS r, LATERAL (
            SELECT id FROM outbox.events
            WHERE xid >= lower(r)::text::xid8 AND xid < upper(r)::text::xid8 AND id > floor
            ORDER BY xid, id OFFSET 0) AS e));
END $$;
-- +goose StatementEnd

-- The transactions that are pending by the mirror although they have rows at
-- or below its last_id: those that committed late, and those that straddle it.
-- +goose StatementBegin
CREATE FUNCTION outbox.held_back() RETURNS TABLE (xid xid8, created_at timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    mirror outbox.state := (SELECT s FROM outbox.state AS s);
    above  int8range := (
        SELECT int8range(min(e.xid::text::bigint), max(e.xid::text::bigint), '[]')
        FROM (SELECT e.xid FROM outbox.events AS e WHERE e.id > mirror.last_id ORDER BY e.id) AS e
        HAVING count(*) > 0);
    late   int8multirange := outbox.unfinished_xids(mirror.snapshot);
    own    bigint := coalesce(pg_current_xact_id_if_assigned()::text::bigint, 0);
BEGIN
    -- Others' open transactions may be huge, and show nothing. After a restore, though, these xids are not this server's.
    IF mirror.system_id = outbox.system_id() THEN
        late := late - (outbox.unfinished_xids(pg_current_snapshot()) - int8multirange(int8range(own, own, '[]')));
    END IF;
    RETURN QUERY
    SELECT s.xid, s.created_at FROM (
        SELECT * FROM outbox.read_spans(late, mirror.floor, mirror.last_id)
        UNION ALL
        SELECT s.* FROM outbox.read_spans(int8multirange(above), 0, mirror.last_id) AS s, LATERAL (
            SELECT FROM outbox.events AS e
            WHERE e.xid = s.xid AND e.id > mirror.last_id AND e.created_at = s.created_at
            ORDER BY e.xid, e.id LIMIT 1) AS straddles
    ) AS s GROUP BY s.xid, s.created_at;
END $$;
-- +goose StatementEnd

CALL outbox.pin_plans('outbox.has_anchor', 'outbox.read_by_id', 'outbox.measure_ids', 'outbox.window_end',
    'outbox.read_by_xid', 'outbox.read_spans', 'outbox.raise_floor', 'outbox.held_back');
-- Writers fill different pages, so neighbouring ids hop between them. A bitmap scan visits each page once.
ALTER FUNCTION outbox.measure_ids SET enable_bitmapscan = on SET enable_indexscan = off;

-- What is not yet published, as far as the mirror knows: it trails Kafka by under a second.
CREATE VIEW outbox.pending AS
WITH mirror AS MATERIALIZED (SELECT coalesce((SELECT last_id FROM outbox.state), 0) AS last_id,
                                    coalesce((SELECT counter FROM outbox.state), 0) AS counter)
SELECT id, 'queued' AS state, topic, key, payload, headers, idempotency_key, partition,
       created_at, NULL::timestamptz AS deliver_at, uuid, xid
FROM outbox.events WHERE id > (SELECT last_id FROM mirror) AND topic IS NOT NULL
UNION ALL
SELECT id, 'queued', topic, key, payload, headers, idempotency_key, partition, created_at, NULL, uuid, xid
FROM outbox.held_back() AS held, LATERAL (
    SELECT * FROM outbox.events AS e
    WHERE e.xid = held.xid AND e.id <= (SELECT last_id FROM mirror) AND e.created_at = held.created_at
    ORDER BY e.xid, e.id OFFSET 0) AS e (id, event_xid, event_created_at)
WHERE topic IS NOT NULL
UNION ALL
SELECT e.id, 'parked', topic, key, payload, headers, idempotency_key, partition, created_at, NULL, uuid, xid
FROM outbox.parked_transactions AS t JOIN outbox.parked_events AS e USING (xid, created_at)
WHERE t.counter <= (SELECT counter FROM mirror) AND topic IS NOT NULL
UNION ALL
SELECT NULL, 'scheduled', topic, key, payload, headers, idempotency_key, partition, created_at, deliver_at, uuid, NULL
FROM outbox.scheduled;

CALL outbox.finish_migration(3);
