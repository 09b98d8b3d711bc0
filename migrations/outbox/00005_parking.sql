-- Parking and release are intents: each is stored before the Kafka commit
-- that makes it true, under that commit's counter. A checkpoint that has
-- reached the counter confirms it, and recovery undoes the rest.
--
-- Errors: OX004 an operator changed the parked transactions meanwhile.

-- +goose Up

-- Stores the mark that the intent's checkpoint will carry. A database that
-- loses the intent loses the mark with it, and recovery sees that.
-- marks holds those of the last checkpoint, of the relay's last write, and of the next checkpoint.
-- +goose StatementBegin
CREATE FUNCTION outbox.record_intent(my_lease uuid, marks uuid[]) RETURNS outbox.relay_state
LANGUAGE plpgsql AS $$
DECLARE
    state outbox.relay_state := outbox.hold_lease(my_lease);
BEGIN
    IF state.marks[2] IS DISTINCT FROM marks[2] THEN
        RAISE 'this database lacks the relay''s last write' USING ERRCODE = 'OX002';
    END IF;
    state.marks := ARRAY[marks[1], marks[3]];
    PERFORM outbox.save_state(state);
    RETURN state;
END $$;
-- +goose StatementEnd

-- transactions is an array of objects with the columns that are read below.
-- +goose StatementBegin
CREATE FUNCTION outbox.park(my_lease uuid, marks uuid[], next_counter bigint, transactions jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    missing bigint;
BEGIN
    WITH parked AS (
        INSERT INTO outbox.parked_transactions (id, counter, xid, created_at, events, bytes, behind, reason)
        SELECT id, next_counter, xid, created_at, events, bytes, behind, reason
        FROM jsonb_populate_recordset(NULL::outbox.parked_transactions, transactions)
        RETURNING *
    ), copied AS (
        INSERT INTO outbox.parked_events
        SELECT e.* FROM parked AS t, LATERAL (
            SELECT id, xid, created_at, uuid, size, partition, topic, key, payload, headers, idempotency_key
            FROM outbox.events WHERE xid = t.xid AND created_at = t.created_at ORDER BY xid, id OFFSET 0) AS e
        RETURNING 1
    )
    SELECT (SELECT sum(events) FROM parked) - (SELECT count(*) FROM copied) INTO missing;
    -- Last, so that a long copy does not keep the lease from being renewed.
    PERFORM outbox.record_intent(my_lease, marks);
    IF missing <> 0 THEN
        RAISE 'this database lacks events that the relay has read' USING ERRCODE = 'OX002';
    END IF;
END $$;
-- +goose StatementEnd

-- From here until the outcome is known, operators cannot change these transactions.
-- +goose StatementBegin
CREATE FUNCTION outbox.begin_release(my_lease uuid, marks uuid[], next_counter bigint,
    seen_revision bigint, ids bigint[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF (outbox.record_intent(my_lease, marks)).parked_revision <> seen_revision THEN
        RAISE 'an operator changed the parked transactions' USING ERRCODE = 'OX004';
    END IF;
    UPDATE outbox.parked_transactions SET release_counter = next_counter WHERE id = ANY (ids);
END $$;
-- +goose StatementEnd

-- Deletes parked transactions and their copies, and records how they ended.
-- +goose StatementBegin
CREATE FUNCTION outbox.unpark(ids bigint[], ending outbox.parking_outcome) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH gone AS (
        DELETE FROM outbox.parked_transactions WHERE id = ANY (ids) RETURNING id, xid, created_at
    ), copies AS (
        DELETE FROM outbox.parked_events WHERE ctid = ANY (ARRAY(
            SELECT e.ctid FROM gone AS t, LATERAL (
                SELECT ctid FROM outbox.parked_events WHERE xid = t.xid AND created_at = t.created_at OFFSET 0) AS e))
    )
    INSERT INTO outbox.unparked_transactions (id, xid, created_at, outcome)
    SELECT id, xid, created_at, ending FROM gone WHERE ending IS NOT NULL
    ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome, unparked_at = excluded.unparked_at;
END $$;
-- +goose StatementEnd

-- Ends the releases of the checkpoints in (after_counter, upto_counter]. Returns whether there were any.
-- +goose StatementBegin
CREATE FUNCTION outbox.finish_releases(after_counter bigint, upto_counter bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT id FROM outbox.parked_transactions
        WHERE release_counter > after_counter AND release_counter <= upto_counter ORDER BY release_counter);
BEGIN
    IF ids <> '{}' THEN
        PERFORM outbox.unpark(ids, 'released');
    END IF;
    RETURN ids <> '{}';
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.undo_parking_after(last_counter bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.parked_transactions SET release_counter = NULL WHERE release_counter > last_counter;
    PERFORM outbox.unpark(ARRAY(SELECT id FROM outbox.parked_transactions WHERE counter > last_counter), NULL);
END $$;
-- +goose StatementEnd

-- Rewrites behind and reason, from an array of objects that also have id.
-- +goose StatementBegin
CREATE FUNCTION outbox.explain_parked(my_lease uuid, transactions jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    t outbox.parked_transactions;
BEGIN
    PERFORM outbox.hold_lease(my_lease);
    FOR t IN SELECT * FROM jsonb_populate_recordset(NULL::outbox.parked_transactions, transactions) LOOP
        UPDATE outbox.parked_transactions SET behind = t.behind, reason = t.reason WHERE id = t.id;
    END LOOP;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.list_parked(after_counter bigint, after_id bigint, max_rows integer)
RETURNS SETOF outbox.parked_transactions LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM outbox.parked_transactions WHERE (counter, id) > (after_counter, after_id)
    ORDER BY counter, id LIMIT max_rows;
END $$;
-- +goose StatementEnd

-- As outbox.read_by_xid, from the parked copies.
-- +goose StatementBegin
CREATE FUNCTION outbox.read_parked(xids int8multirange, after_id bigint, upto_id bigint, max_rows integer, max_bytes bigint)
RETURNS SETOF outbox.read_event LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    event outbox.read_event;
BEGIN
    FOR event IN
        SELECT e.* FROM unnest(xids) AS r, LATERAL (
            SELECT id, xid, created_at, uuid, size, partition, topic, key, payload, headers, idempotency_key FROM outbox.parked_events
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

CALL outbox.pin_plans('outbox.park', 'outbox.begin_release', 'outbox.unpark', 'outbox.explain_parked',
    'outbox.list_parked', 'outbox.read_parked');

-- +goose StatementBegin
CREATE FUNCTION outbox.grant_relay(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON FUNCTION
        outbox.acquire_lease, outbox.renew_lease, outbox.settle, outbox.fork, outbox.count_stranded,
        outbox.system_id, outbox.next_xid, outbox.unfinished_xids, outbox.finished_since, outbox.has_anchor, outbox.await_news,
        outbox.read_by_id, outbox.measure_ids, outbox.window_end, outbox.stream_by_id,
        outbox.read_by_xid, outbox.read_spans, outbox.raise_floor,
        outbox.park, outbox.begin_release, outbox.explain_parked, outbox.list_parked, outbox.read_parked,
        outbox.observe_ring, outbox.rotate_ring, outbox.truncate_slot, outbox.prune, outbox.deliver_due
        TO %I', role);
    EXECUTE format('GRANT SELECT ON outbox.events TO %I', role);
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(5);
