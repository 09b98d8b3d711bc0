-- The ring of slots: which one writers use, and when an old one may be emptied.

-- +goose Up

-- Differs for each start of each server. A multiple of the ring's size, so a slot can be added to it.
CREATE FUNCTION outbox.server_stamp() RETURNS bigint LANGUAGE sql STABLE
RETURN (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint * 3;

-- Logical replication copies rows but not sequences. Ids drawn from a sequence
-- that was left behind would count as published.
-- +goose StatementBegin
CREATE FUNCTION outbox.catch_up_ids() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    highest bigint := greatest(
        (SELECT id FROM outbox.events ORDER BY id DESC LIMIT 1),
        (SELECT last_id FROM outbox.state));
BEGIN
    IF highest > coalesce(pg_sequence_last_value('outbox.event_id'), 0) THEN
        PERFORM setval('outbox.event_id', highest);
    END IF;
END $$;
-- +goose StatementEnd

-- While logical replication feeds this database, the source goes on drawing
-- ids, and its relay on passing them. Ours keep so far ahead that it never gets there.
-- +goose StatementBegin
CREATE FUNCTION outbox.outrun_source() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lead constant bigint := 1e12;
BEGIN
    -- A local relay, whose session may have the replica role too, sets mirrored_at to now().
    IF NEW.last_id IS DISTINCT FROM OLD.last_id AND NEW.mirrored_at <> now()
        AND coalesce(pg_sequence_last_value('outbox.event_id'), 0) < NEW.last_id + lead / 2 THEN
        PERFORM setval('outbox.event_id', NEW.last_id + lead);
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER outrun_source AFTER INSERT OR UPDATE ON outbox.relay_state
FOR EACH ROW EXECUTE FUNCTION outbox.outrun_source();
ALTER TABLE outbox.relay_state ENABLE REPLICA TRIGGER outrun_source;

-- On a newly started server, catches the ids up before anyone draws one. Returns the slot.
-- +goose StatementBegin
CREATE FUNCTION outbox.restamp_ring() RETURNS smallint LANGUAGE plpgsql AS $$
DECLARE
    position bigint;
BEGIN
    PERFORM pg_advisory_xact_lock('outbox.ring_position'::regclass::oid::integer, 0);
    position := coalesce(pg_sequence_last_value('outbox.ring_position'), 0);
    IF position - position % 3 <> outbox.server_stamp() THEN
        PERFORM outbox.catch_up_ids();
        PERFORM setval('outbox.ring_position', outbox.server_stamp() + position % 3);
    END IF;
    -- Rolling this block back frees its locks now, not when the caller commits. setval stays.
    RAISE SQLSTATE 'OX000';
EXCEPTION WHEN SQLSTATE 'OX000' THEN
    RETURN position % 3;
END $$;
-- +goose StatementEnd

-- The slot to write to. It is on every writer's path, so it is an expression that Postgres inlines.
CREATE FUNCTION outbox.current_slot() RETURNS smallint LANGUAGE sql
RETURN CASE pg_sequence_last_value('outbox.ring_position') - outbox.server_stamp()
    WHEN 0 THEN 0::smallint WHEN 1 THEN 1::smallint WHEN 2 THEN 2::smallint ELSE outbox.restamp_ring() END;

-- The xid comes first: outbox.await_news takes every id that is drawn to have a known writer.
CREATE FUNCTION outbox.next_id() RETURNS bigint LANGUAGE sql
RETURN CASE WHEN pg_current_xact_id() IS NOT NULL THEN nextval('outbox.event_id') END;

-- Whether no row of a slot is pending by the mirror. This is the rule of
-- outbox.pending, asked in a way whose cost does not grow with the backlog.
-- +goose StatementBegin
CREATE FUNCTION outbox.slot_is_published(old_slot smallint, mirror outbox.relay_state) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    lowest  xid8 := (SELECT xid FROM outbox.events WHERE slot = old_slot AND xid >= '0' ORDER BY xid, id LIMIT 1);
    highest xid8 := (SELECT xid FROM outbox.events WHERE slot = old_slot AND xid >= '0' ORDER BY xid DESC, id DESC LIMIT 1);
BEGIN
    IF (SELECT id FROM outbox.events WHERE slot = old_slot ORDER BY id DESC LIMIT 1) > mirror.last_id THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM (
            SELECT xid, created_at
            FROM outbox.read_spans(
                outbox.unfinished_xids(mirror.snapshot) * int8multirange(int8range(lowest::text::bigint, highest::text::bigint, '[]')),
                mirror.floor, mirror.last_id)
            UNION ALL
            -- Transactions that began in this slot and go on, above last_id, in another.
            (SELECT xid, created_at FROM outbox.events
             WHERE slot <> old_slot AND xid >= lowest AND xid <= highest AND id > mirror.last_id
             ORDER BY xid, id)
        ) AS pending, LATERAL (
            SELECT FROM outbox.events AS e
            WHERE e.slot = old_slot AND e.xid = pending.xid AND e.created_at = pending.created_at
            ORDER BY e.xid, e.id LIMIT 1
        ) AS kept);
END $$;
-- +goose StatementEnd

-- Describes each slot, and starts the retention clock of those that have
-- become wholly published. age is that of the first row, NULL if there is none.
-- +goose StatementBegin
CREATE FUNCTION outbox.observe_ring(my_lease uuid)
RETURNS TABLE (number smallint, is_current boolean, age interval, published_for interval)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    mirror outbox.relay_state := outbox.hold_lease(my_lease);
    newest bigint;
BEGIN
    FOREACH number IN ARRAY '{0,1,2}'::smallint[] LOOP
        is_current := number = outbox.current_slot();
        age := now() - (SELECT created_at FROM outbox.events WHERE slot = number ORDER BY id LIMIT 1);
        newest := NULL;
        IF NOT is_current THEN
            newest := (SELECT id FROM outbox.events WHERE slot = number ORDER BY id DESC LIMIT 1);
        END IF;
        DELETE FROM outbox.published_slots WHERE slot = number AND newest_id IS DISTINCT FROM newest;
        published_for := now() - (SELECT since FROM outbox.published_slots WHERE slot = number);
        IF published_for IS NULL AND newest IS NOT NULL THEN
            -- A transaction that is still open may have rows here that nobody sees yet.
            PERFORM FROM pg_locks
            WHERE relation = format('outbox.events_%s', number)::regclass AND mode = 'RowExclusiveLock'
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
            IF NOT FOUND AND outbox.slot_is_published(number, mirror) THEN
                INSERT INTO outbox.published_slots VALUES (number, newest, mirror.counter, now());
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.rotate_ring(my_lease uuid, next_slot smallint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    PERFORM outbox.hold_lease(my_lease), outbox.current_slot();
    PERFORM setval('outbox.ring_position', outbox.server_stamp() + next_slot % 3);
END $$;
-- +goose StatementEnd

-- Empties a slot, unless anyone is using it or any of it is pending.
-- +goose StatementBegin
CREATE FUNCTION outbox.truncate_slot(my_lease uuid, old_slot smallint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    mirror outbox.relay_state := outbox.hold_lease(my_lease);
    seen   outbox.published_slots := (SELECT p FROM outbox.published_slots AS p WHERE slot = old_slot);
BEGIN
    -- With a snapshot older than the lock, TRUNCATE could destroy a row that the check did not see.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'outbox.truncate_slot must run at READ COMMITTED';
    END IF;
    -- The lock reaches hot standbys and cancels their readers, so it is not taken in vain.
    IF seen IS NULL OR old_slot = outbox.current_slot() OR (SELECT retention_paused FROM outbox.settings)
        OR NOT outbox.slot_is_published(old_slot, mirror) THEN
        RETURN false;
    END IF;
    BEGIN
        -- NOWAIT: a queued request would make everyone behind it wait too.
        EXECUTE format('LOCK TABLE outbox.events_%s NOWAIT', old_slot);
    EXCEPTION WHEN lock_not_available THEN
        RETURN false;
    END;
    IF seen.newest_id IS DISTINCT FROM (SELECT id FROM outbox.events WHERE slot = old_slot ORDER BY id DESC LIMIT 1)
        OR NOT outbox.slot_is_published(old_slot, mirror) THEN
        RETURN false;
    END IF;
    EXECUTE format('TRUNCATE outbox.events_%s', old_slot);
    DELETE FROM outbox.published_slots WHERE slot = old_slot;
    mirror.oldest_counter := greatest(mirror.oldest_counter, seen.counter);
    PERFORM outbox.save_state(mirror);
    RETURN true;
END $$;
-- +goose StatementEnd

-- Beside an old snapshot, an index keeps every row that the next two functions
-- have deleted. So each starts where its caller says, and returns where to go on.

-- Deletes one small step of expired idempotency keys, and of parking history
-- whose events have left the ring.
-- +goose StatementBegin
CREATE FUNCTION outbox.prune(INOUT keys_from timestamptz DEFAULT '-infinity', INOUT history_from bigint DEFAULT 0, OUT more boolean)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    step    constant integer := 2000;
    oldest  bigint := coalesce((SELECT id FROM outbox.events ORDER BY id LIMIT 1), (SELECT last_id + 1 FROM outbox.state));
    keys    integer;
    history integer;
BEGIN
    DELETE FROM outbox.idempotency_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM outbox.idempotency_keys WHERE expires_at >= keys_from AND expires_at < now()
        ORDER BY expires_at LIMIT step FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS keys = ROW_COUNT;
    DELETE FROM outbox.unparked_transactions WHERE id = ANY (ARRAY(
        SELECT id FROM outbox.unparked_transactions WHERE id >= history_from AND id < oldest ORDER BY id LIMIT step));
    GET DIAGNOSTICS history = ROW_COUNT;
    more := step IN (keys, history);
    keys_from := least(now(), (
        SELECT expires_at FROM outbox.idempotency_keys WHERE expires_at >= keys_from ORDER BY expires_at LIMIT 1));
    history_from := coalesce(least(oldest, (
        SELECT id FROM outbox.unparked_transactions WHERE id >= history_from ORDER BY id LIMIT 1)), 0);
END $$;
-- +goose StatementEnd

-- Moves one step of due events into the ring.
-- +goose StatementBegin
CREATE FUNCTION outbox.deliver_due(INOUT due_from timestamptz DEFAULT '-infinity', OUT more boolean)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    step      constant integer := 1000;
    max_bytes constant integer := 16777216;
    event     outbox.scheduled;
    target    smallint;
    moved     integer := 0;
    bytes     bigint := 0;
BEGIN
    FOR event IN
        SELECT * FROM outbox.scheduled WHERE deliver_at >= due_from AND deliver_at <= now()
        ORDER BY deliver_at, created_at, uuid LIMIT step FOR UPDATE SKIP LOCKED
    LOOP
        IF moved = 0 THEN
            PERFORM outbox.commit_durably();
            target := outbox.current_slot();
        END IF;
        -- A created_at of its own makes each a transaction of its own, so one that is parked holds no other back.
        INSERT INTO outbox.events VALUES (
            outbox.next_id(), pg_current_xact_id(), clock_timestamp(), event.uuid, event.size,
            event.partition, target, event.topic, event.key, event.payload, event.headers, event.idempotency_key);
        DELETE FROM outbox.scheduled
        WHERE (deliver_at, created_at, uuid) = (event.deliver_at, event.created_at, event.uuid);
        moved := moved + 1;
        bytes := bytes + event.size;
        EXIT WHEN bytes > max_bytes;
    END LOOP;
    more := moved = step OR bytes > max_bytes;
    due_from := least(now(), (SELECT deliver_at FROM outbox.scheduled WHERE deliver_at >= due_from ORDER BY deliver_at LIMIT 1));
END $$;
-- +goose StatementEnd

CALL outbox.pin_plans('outbox.catch_up_ids', 'outbox.restamp_ring', 'outbox.slot_is_published',
    'outbox.observe_ring', 'outbox.rotate_ring', 'outbox.truncate_slot', 'outbox.prune', 'outbox.deliver_due');

CALL outbox.finish_migration(2);
