-- What operators call.
--
-- Errors: OX005 the relay is parking or releasing a transaction, so try again.

-- +goose Up

-- The last hundred times that Kafka fenced a relay.
CREATE TABLE outbox.fencings (fenced_at timestamptz PRIMARY KEY);

-- +goose StatementBegin
CREATE FUNCTION outbox.note_fencing() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO outbox.fencings VALUES (clock_timestamp()) ON CONFLICT DO NOTHING;
    DELETE FROM outbox.fencings
    WHERE fenced_at <= (SELECT fenced_at FROM outbox.fencings ORDER BY fenced_at DESC OFFSET 100 LIMIT 1);
END $$;
-- +goose StatementEnd

-- Counts stop at 10,000, so the cost does not grow with the backlog. Beyond
-- that, the backlog is the span of its ids, which rollbacks inflate.
-- +goose StatementBegin
CREATE FUNCTION outbox.read_status(
    OUT name text, OUT leader text, OUT activity text, OUT fault text, OUT paused boolean, OUT retention_paused boolean,
    OUT last_relayed_id bigint, OUT mirrored_at timestamptz,
    OUT backlog bigint, OUT backlog_is_estimate boolean, OUT oldest_pending_age interval,
    OUT parked_transactions bigint, OUT parked_events bigint, OUT oldest_parked_age interval,
    OUT scheduled bigint, OUT scheduled_is_estimate boolean,
    OUT fencings_last_hour bigint, OUT forks integer, OUT forked_at timestamptz, OUT disk_bytes bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    bound  constant integer := 10000;
    mirror outbox.state := (SELECT s FROM outbox.state AS s);
    oldest timestamptz;
BEGIN
    name := mirror.name;
    activity := 'stopped';
    IF mirror.lease IS NOT NULL AND mirror.expires_at > clock_timestamp() THEN
        leader := mirror.holder;
        activity := mirror.activity;
    END IF;
    fault := mirror.fault;
    last_relayed_id := coalesce(mirror.last_id, 0);
    mirrored_at := mirror.mirrored_at;
    forks := coalesce(mirror.forks, 0);
    forked_at := mirror.forked_at;
    SELECT s.paused, s.retention_paused INTO paused, retention_paused FROM outbox.settings AS s;

    SELECT count(*), min(created_at) INTO backlog, oldest
    FROM (SELECT created_at FROM outbox.pending WHERE state = 'queued' LIMIT bound + 1) AS counted;
    backlog_is_estimate := backlog > bound;
    IF backlog_is_estimate THEN
        -- The sequence can jump, but no row takes less than 80 bytes.
        backlog := greatest(backlog, least((SELECT id FROM outbox.events ORDER BY id DESC LIMIT 1) - last_relayed_id,
            (SELECT sum(pg_relation_size(relid)) FROM pg_partition_tree('outbox.events')) / 80));
        oldest := least(oldest, (SELECT created_at FROM outbox.events WHERE id > last_relayed_id ORDER BY id LIMIT 1));
    END IF;
    oldest_pending_age := clock_timestamp() - oldest;

    SELECT count(*), coalesce(sum(events), 0), clock_timestamp() - min(parked_at)
    INTO parked_transactions, parked_events, oldest_parked_age
    FROM outbox.parked_transactions WHERE counter <= mirror.counter;

    scheduled := (SELECT count(*) FROM (SELECT FROM outbox.scheduled ORDER BY deliver_at LIMIT bound + 1) AS counted);
    scheduled_is_estimate := scheduled > bound;
    IF scheduled_is_estimate THEN
        scheduled := greatest(scheduled, pg_stat_get_live_tuples('outbox.scheduled'::regclass));
    END IF;

    fencings_last_hour := (SELECT count(*) FROM outbox.fencings WHERE fenced_at > now() - interval '1 hour');
    -- pg_depend has an index by schema; pg_class has none.
    disk_bytes := (
        SELECT sum(pg_total_relation_size(c.oid)) FROM pg_depend AS d JOIN pg_class AS c ON c.oid = d.objid
        WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = 'outbox'::regnamespace
          AND d.classid = 'pg_class'::regclass AND c.relkind = 'r');
END $$;
-- +goose StatementEnd

-- Always one row, whether or not a relay runs.
CREATE VIEW outbox.status AS SELECT * FROM outbox.read_status();

-- Changes the settings that are passed, and returns them all.
-- +goose StatementBegin
CREATE FUNCTION outbox.configure(max_event_bytes integer DEFAULT NULL, idempotency_window interval DEFAULT NULL,
    paused boolean DEFAULT NULL, retention_paused boolean DEFAULT NULL)
RETURNS outbox.settings LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    PERFORM outbox.commit_durably();
    INSERT INTO outbox.setting_overrides AS kept VALUES (true, max_event_bytes, idempotency_window, paused, retention_paused)
    ON CONFLICT (only_row) DO UPDATE SET
        max_event_bytes = coalesce(excluded.max_event_bytes, kept.max_event_bytes),
        idempotency_window = coalesce(excluded.idempotency_window, kept.idempotency_window),
        paused = coalesce(excluded.paused, kept.paused),
        retention_paused = coalesce(excluded.retention_paused, kept.retention_paused);
    RETURN (SELECT s FROM outbox.settings AS s);
END $$;
-- +goose StatementEnd

-- Parked transactions, without their keys and payloads. topics is taken from the first thousand events.
CREATE VIEW outbox.parked AS
SELECT t.id, t.created_at, t.parked_at, t.events, t.bytes, t.behind, t.reason,
       ARRAY(SELECT DISTINCT topic FROM (
           SELECT topic FROM outbox.parked_events AS e
           WHERE e.xid = t.xid AND e.created_at = t.created_at AND topic IS NOT NULL ORDER BY e.xid, e.id LIMIT 1000) AS e
           ORDER BY topic) AS topics,
       t.release_counter IS NOT NULL AS releasing, t.counter, t.xid
FROM outbox.parked_transactions AS t WHERE t.counter <= (SELECT counter FROM outbox.state);

-- +goose StatementBegin
CREATE FUNCTION outbox.require_settled(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wanted   bigint;
    in_doubt boolean;
    mirrored bigint := (SELECT counter FROM outbox.state);
BEGIN
    FOREACH wanted IN ARRAY ids LOOP
        SELECT release_counter IS NOT NULL OR counter > mirrored INTO in_doubt FROM outbox.parked_transactions WHERE id = wanted;
        IF NOT FOUND THEN
            RAISE 'no parked transaction has the id %', wanted USING ERRCODE = 'no_data_found';
        ELSIF in_doubt THEN
            RAISE 'the relay is parking or releasing transaction %, and the outcome is not yet known', wanted
                USING ERRCODE = 'OX005', HINT = 'Try again. If no relay runs, start one first.';
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd

-- Has the relay look at everything parked again. Every change to the parked
-- transactions ids ends with this call, after its slow work, because the
-- lease cannot be renewed from here until the commit. The relay locks in the
-- other order, so this side gives way before Postgres would pick a victim.
-- +goose StatementBegin
CREATE FUNCTION outbox.retry_parked(ids bigint[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = '500ms' AS $$
DECLARE
    state outbox.relay_state := outbox.lock_state();
BEGIN
    PERFORM outbox.require_settled(ids);
    IF state.revision IS NOT NULL THEN
        state.parked_revision := state.parked_revision + 1;
        PERFORM outbox.save_state(state);
    END IF;
END $$;
-- +goose StatementEnd

-- Gives parked transactions up for good. Returns the number of their events.
-- +goose StatementBegin
CREATE FUNCTION outbox.discard_parked(ids bigint[]) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    discarded bigint;
    state     outbox.relay_state;
BEGIN
    PERFORM outbox.require_settled(ids);
    DELETE FROM outbox.parked_events AS e USING outbox.parked_transactions AS t
    WHERE t.id = ANY (ids) AND e.xid = t.xid AND e.created_at = t.created_at;
    GET DIAGNOSTICS discarded = ROW_COUNT;
    PERFORM outbox.retry_parked(ids);
    -- Should Kafka go back to a checkpoint from before their parking, the relay must not read them again.
    state := outbox.lock_state();
    state.oldest_counter := greatest(state.oldest_counter, (SELECT max(counter) FROM outbox.parked_transactions WHERE id = ANY (ids)));
    IF state.revision IS NOT NULL THEN
        PERFORM outbox.save_state(state);
    END IF;
    PERFORM outbox.unpark(ids, 'discarded');
    RETURN discarded;
END $$;
-- +goose StatementEnd

-- Sends the events that parked transactions have for one topic to another,
-- and to new_partition, or by key if that is NULL. The ring's rows change too,
-- so that a replay repeats what was sent. Callers' idempotency keys are scoped
-- to a topic, so they are claimed on the new one. Returns the number of events.
-- +goose StatementBegin
CREATE FUNCTION outbox.redirect_parked(ids bigint[], old_topic text, new_topic text, new_partition integer DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    t     outbox.parked_transactions;
    moved bigint := 0;
    event record;
BEGIN
    PERFORM outbox.require_settled(ids);
    BEGIN
        -- A destination is legal if enqueue takes it.
        PERFORM outbox.enqueue(new_topic, NULL::bytea, ''::bytea, partition => new_partition, deliver_at => now() + interval '1 day');
        RAISE SQLSTATE 'OX000';
    EXCEPTION WHEN SQLSTATE 'OX000' THEN NULL;
    END;
    FOR t IN SELECT * FROM outbox.parked_transactions WHERE id = ANY (ids) LOOP
        FOR event IN
            UPDATE outbox.parked_events SET topic = new_topic, partition = new_partition
            WHERE xid = t.xid AND created_at = t.created_at AND topic = old_topic
            RETURNING id, idempotency_key, CASE WHEN idempotency_key IS NOT NULL AND new_topic <> old_topic
                THEN outbox.content_digest(key, payload) END AS digest
        LOOP
            moved := moved + 1;
            IF event.digest IS NOT NULL THEN
                PERFORM outbox.claim_key(new_topic, event.idempotency_key, event.digest, NULL);
            END IF;
        END LOOP;
        UPDATE outbox.events SET topic = new_topic, partition = new_partition
        WHERE xid = t.xid AND created_at = t.created_at AND topic = old_topic;
    END LOOP;
    PERFORM outbox.retry_parked(ids);
    RETURN moved;
EXCEPTION WHEN unique_violation THEN
    RAISE 'the idempotency key of event % names another event on the topic %, so consumers would skip one of them', event.id, new_topic
        USING ERRCODE = 'unique_violation', HINT = 'Choose another topic, or discard the transaction and enqueue it with a new key.';
END $$;
-- +goose StatementEnd

-- Walking the ring. A walk is many short statements, so it holds no snapshot
-- or lock for long, and judges every row by the mirror that it began with.

CREATE INDEX unparked_by_xid ON outbox.unparked_transactions (xid);

-- The ids that each slot holds.
-- +goose StatementBegin
CREATE FUNCTION outbox.slot_bounds() RETURNS TABLE (number smallint, first_id bigint, first_at timestamptz, last_id bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN QUERY
    SELECT n, head.id, head.created_at, (SELECT id FROM outbox.events WHERE slot = n ORDER BY id DESC LIMIT 1)
    FROM unnest('{0,1,2}'::smallint[]) AS n,
        LATERAL (SELECT id, created_at FROM outbox.events WHERE slot = n ORDER BY id LIMIT 1) AS head;
END $$;
-- +goose StatementEnd

-- Where a page that starts above after_id ends: at upto_id, if nothing else is left.
-- +goose StatementBegin
CREATE FUNCTION outbox.page_end(after_id bigint, upto_id bigint, max_rows integer, max_bytes bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN coalesce((
        SELECT max(id) FROM (
            SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
            FROM (SELECT id, size FROM outbox.events WHERE id > after_id AND id <= upto_id ORDER BY id LIMIT max_rows) AS e
        ) AS e WHERE before < max_bytes), upto_id);
END $$;
-- +goose StatementEnd

CREATE TYPE outbox.fate AS ENUM ('published', 'released', 'pending', 'parked', 'discarded', 'erased');

-- The rows with ids in (after_id, upto_id] that pass the filters (NULL passes
-- all), each with its transaction's highest id and what has become of it.
-- +goose StatementBegin
CREATE FUNCTION outbox.read_retained(after_id bigint, upto_id bigint,
    mirror_last_id bigint, mirror_snapshot pg_snapshot, mirror_floor bigint,
    only_topics text[] DEFAULT NULL, only_key bytea DEFAULT NULL, since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS TABLE (id bigint, xid xid8, created_at timestamptz, uuid uuid, size integer, partition integer,
    topic text, key bytea, payload bytea, headers bytea[], idempotency_key text, highest_id bigint, fate outbox.fate)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    RETURN QUERY
    WITH page AS MATERIALIZED (
        SELECT e.*, CASE WHEN newest.created_at = e.created_at THEN newest.id END AS highest
        FROM outbox.events AS e, LATERAL (
            SELECT n.id, n.created_at FROM outbox.events AS n
            WHERE n.xid >= e.xid AND n.xid <= e.xid ORDER BY n.xid DESC, n.id DESC LIMIT 1) AS newest
        WHERE e.id > after_id AND e.id <= upto_id
          AND (only_topics IS NULL OR e.topic = ANY (only_topics)) AND (only_key IS NULL OR e.key = only_key)
          AND (since IS NULL OR e.created_at >= since) AND (until IS NULL OR e.created_at < until)
        ORDER BY e.id
    ), shared AS MATERIALIZED (
        -- Delivered and restored events share xids. A search for each row's own transaction would be quadratic.
        SELECT jsonb_object_agg(concat(s.xid, ' ', extract(epoch FROM s.created_at)), s.last_id) AS highest
        FROM outbox.read_spans((
            SELECT range_agg(int8range(p.xid::text::bigint, p.xid::text::bigint, '[]')) FROM page AS p WHERE p.highest IS NULL),
            after_id, 9223372036854775807) AS s
    )
    SELECT e.id, e.xid, e.created_at, e.uuid, e.size, e.partition, e.topic, e.key, e.payload, e.headers, e.idempotency_key, highest.id,
        CASE WHEN e.topic IS NULL THEN 'erased'
             WHEN highest.id > mirror_last_id
               OR highest.id > mirror_floor AND NOT pg_visible_in_snapshot(e.xid, mirror_snapshot) THEN 'pending'
             WHEN (SELECT true FROM outbox.parked_events AS p WHERE p.xid = e.xid AND p.id = e.id) THEN 'parked'
             ELSE coalesce((SELECT u.outcome::text FROM outbox.unparked_transactions AS u
                            WHERE u.xid = e.xid AND u.created_at = e.created_at ORDER BY u.xid LIMIT 1), 'published')
        END::outbox.fate
    FROM page AS e, LATERAL (
        SELECT coalesce(e.highest, ((SELECT s.highest FROM shared AS s)
            ->> concat(e.xid, ' ', extract(epoch FROM e.created_at)))::bigint) OFFSET 0) AS highest (id)
    ORDER BY e.id;
END $$;
-- +goose StatementEnd

-- Erasing. Rows are blanked, not deleted: the cursor rests on their ids, xids
-- and uuids. Events move from scheduled to the ring to parked, so they are
-- erased in that order. Each function returns the number of its rows.

-- +goose StatementBegin
CREATE FUNCTION outbox.erase_scheduled(old_topic text, old_key bytea) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    keys text[];
BEGIN
    PERFORM outbox.commit_durably();
    WITH gone AS (DELETE FROM outbox.scheduled WHERE topic = old_topic AND key = old_key RETURNING idempotency_key)
    SELECT ARRAY(SELECT idempotency_key FROM gone) INTO keys;
    DELETE FROM outbox.idempotency_keys WHERE topic = old_topic AND key = ANY (keys);
    RETURN cardinality(keys);
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.erase_retained(old_topic text, old_key bytea, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    erased bigint;
BEGIN
    PERFORM outbox.commit_durably();
    DELETE FROM outbox.idempotency_keys WHERE topic = old_topic AND key = ANY (ARRAY(
        SELECT idempotency_key FROM outbox.events WHERE id = ANY (ids) AND topic = old_topic AND key = old_key));
    UPDATE outbox.events SET topic = NULL, key = NULL, payload = NULL, headers = NULL, idempotency_key = NULL
    WHERE id = ANY (ids) AND topic = old_topic AND key = old_key;
    GET DIAGNOSTICS erased = ROW_COUNT;
    RETURN erased;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.erase_parked(old_topic text, old_key bytea) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    erased bigint;
    ids    bigint[];
BEGIN
    BEGIN
        -- Waits out a parking that copies rows from before the ring was blanked.
        SET LOCAL lock_timeout = '500ms';
        LOCK TABLE outbox.parked_events IN SHARE MODE;
        RAISE SQLSTATE 'OX000';
    EXCEPTION WHEN SQLSTATE 'OX000' THEN NULL;
    END;
    ids := ARRAY(SELECT id FROM outbox.parked_transactions AS t WHERE (
        SELECT true FROM outbox.parked_events AS e
        WHERE e.xid = t.xid AND e.created_at = t.created_at AND topic = old_topic AND key = old_key LIMIT 1));
    IF ids = '{}' THEN
        RETURN 0;
    END IF;
    PERFORM outbox.require_settled(ids);
    DELETE FROM outbox.idempotency_keys WHERE topic = old_topic AND key = ANY (ARRAY(
        SELECT idempotency_key FROM outbox.parked_events WHERE topic = old_topic AND key = old_key));
    UPDATE outbox.parked_events AS e SET topic = NULL, key = NULL, payload = NULL, headers = NULL, idempotency_key = NULL
    FROM outbox.parked_transactions AS t
    WHERE t.id = ANY (ids) AND e.xid = t.xid AND e.created_at = t.created_at AND topic = old_topic AND key = old_key;
    GET DIAGNOSTICS erased = ROW_COUNT;
    PERFORM outbox.retry_parked(ids);
    RETURN erased;
END $$;
-- +goose StatementEnd

CALL outbox.pin_plans('outbox.note_fencing', 'outbox.read_status', 'outbox.configure', 'outbox.retry_parked',
    'outbox.discard_parked', 'outbox.redirect_parked', 'outbox.slot_bounds', 'outbox.page_end', 'outbox.read_retained',
    'outbox.erase_scheduled', 'outbox.erase_retained', 'outbox.erase_parked');

-- Gives a role what a 'writer', the 'relay' or an 'operator' needs. The schema's owner calls it.
-- The relay may run the commands that only look; an operator may run them all.
-- +goose StatementBegin
CREATE FUNCTION outbox.grant_access(role name, access text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind text := lower(btrim(access));
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE 'role "%" does not exist', role USING ERRCODE = 'undefined_object';
    END IF;
    CASE kind
        WHEN 'writer' THEN PERFORM outbox.grant_writer(role);
        WHEN 'relay' THEN
            PERFORM outbox.grant_relay(role);
            EXECUTE format('GRANT EXECUTE ON FUNCTION outbox.note_fencing TO %I', role);
        WHEN 'operator' THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION outbox.configure, outbox.retry_parked, outbox.discard_parked,
                outbox.redirect_parked, outbox.erase_scheduled, outbox.erase_retained, outbox.erase_parked,
                outbox.restart_from_mirror, outbox.renumber_stranded TO %I', role);
        ELSE RAISE 'access must be writer, relay or operator, not %', quote_nullable(access) USING ERRCODE = 'invalid_parameter_value';
    END CASE;
    IF kind <> 'writer' THEN
        EXECUTE format('GRANT SELECT ON outbox.status, outbox.state, outbox.settings, outbox.pending, outbox.parked TO %1$I;
            GRANT EXECUTE ON FUNCTION outbox.read_status, outbox.held_back, outbox.count_stranded, outbox.read_parked,
                outbox.slot_bounds, outbox.page_end, outbox.read_retained TO %1$I', role);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA outbox TO %1$I; GRANT EXECUTE ON FUNCTION outbox.schema_version TO %1$I', role);
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(7);
