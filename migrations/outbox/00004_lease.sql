-- The lease that chooses the active relay, and the mirror of its checkpoint.
-- Each write of the relay is one call that locks the state row and checks its
-- own lease: under a plain condition, a deposed relay's write could land late.
--
-- Errors: OX001 the lease is lost, OX002 history has changed, OX003 a restore or a move is unfinished.

-- +goose Up

-- A write that a crash could take back must not be acted on.
-- +goose StatementBegin
CREATE FUNCTION outbox.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;
-- +goose StatementEnd

-- Locks and returns the state row; all fields are NULL if no relay has run.
-- +goose StatementBegin
CREATE FUNCTION outbox.lock_state() RETURNS outbox.relay_state LANGUAGE plpgsql AS $$
DECLARE
    state outbox.relay_state;
BEGIN
    PERFORM outbox.commit_durably();
    SELECT * INTO state FROM outbox.relay_state ORDER BY revision DESC LIMIT 1 FOR UPDATE;
    RETURN state;
END $$;
-- +goose StatementEnd

-- Stores a row that lock_state returned.
-- +goose StatementBegin
CREATE FUNCTION outbox.save_state(s outbox.relay_state) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.relay_state SET
        revision = revision + 1, lease = s.lease, holder = s.holder, priority = s.priority,
        expires_at = s.expires_at, successor = s.successor, activity = s.activity, fault = s.fault,
        name = s.name, identity = s.identity, kafka_cluster = s.kafka_cluster, marks = s.marks,
        forks = s.forks, forked_at = s.forked_at, counter = s.counter, last_id = s.last_id,
        snapshot = s.snapshot, floor = s.floor, anchor = s.anchor, read_at = s.read_at,
        system_id = s.system_id, mirrored_at = s.mirrored_at, oldest_counter = s.oldest_counter,
        parked_revision = s.parked_revision
    WHERE revision = s.revision;
    IF NOT FOUND THEN
        RAISE 'outbox.save_state needs a row fresh from outbox.lock_state';
    END IF;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.hold_lease(my_lease uuid) RETURNS outbox.relay_state LANGUAGE plpgsql AS $$
DECLARE
    state outbox.relay_state := outbox.lock_state();
BEGIN
    IF (state.lease = my_lease) IS NOT TRUE THEN
        RAISE 'the lease is now held by %', coalesce(state.holder, 'nobody') USING ERRCODE = 'OX001';
    END IF;
    RETURN state;
END $$;
-- +goose StatementEnd

-- Rows that arrive by logical replication carry the source's xids, so no snapshot here tells which are late.
-- +goose StatementBegin
CREATE FUNCTION outbox.refuse_subscriber() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    feeder name := (
        SELECT subname FROM pg_subscription_rel JOIN pg_subscription AS s ON s.oid = srsubid
        WHERE subenabled AND srrelid = ANY ('{outbox.events, outbox.events_0}'::regclass[]) LIMIT 1);
BEGIN
    IF feeder IS NOT NULL THEN
        RAISE 'a subscription still feeds this outbox; once it has the last write of its source, run ALTER SUBSCRIPTION % DISABLE',
            quote_ident(feeder) USING ERRCODE = 'OX003';
    END IF;
END $$;
-- +goose StatementEnd

-- Takes the lease if it is free or the caller's own, and returns the state
-- either way. A standby only reads, unless it asks to succeed a holder that it outranks.
-- +goose StatementBegin
CREATE FUNCTION outbox.acquire_lease(me text, my_lease uuid, my_priority integer, preempt boolean, term interval)
RETURNS outbox.relay_state LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    state outbox.relay_state;
BEGIN
    SELECT * INTO state FROM outbox.state;
    IF state.expires_at > clock_timestamp() AND state.holder <> me
        AND (NOT preempt OR state.successor IS NOT NULL OR state.lease IS NULL) THEN
        RETURN state;
    END IF;

    -- A restore builds a table's key once it has loaded its rows.
    IF EXISTS (
        SELECT FROM unnest('{outbox.events_0, outbox.events_1, outbox.events_2, outbox.relay_state, outbox.published_slots,
            outbox.parked_transactions, outbox.parked_events, outbox.unparked_transactions, outbox.setting_overrides}'::regclass[]) AS t
        WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = t AND indisprimary)
    ) OR NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('outbox.events_by_xid') AND indisvalid) THEN
        RAISE 'the outbox tables lack their indexes: a restore is still running, or has failed; let it finish, or run it again'
            USING ERRCODE = 'OX003';
    END IF;
    PERFORM outbox.refuse_subscriber();
    IF state.revision IS NULL THEN
        PERFORM pg_advisory_xact_lock('outbox.relay_state'::regclass::oid::integer, 0);
        INSERT INTO outbox.relay_state (revision) SELECT 1 WHERE NOT EXISTS (SELECT FROM outbox.state);
    END IF;

    state := outbox.lock_state();
    IF state.expires_at <= clock_timestamp() OR state.holder = me THEN
        state.lease := my_lease;
        state.holder := me;
        state.priority := my_priority;
        state.expires_at := clock_timestamp() + term;
        state.successor := NULL;
        state.activity := 'recovering';
    ELSIF preempt AND my_priority > state.priority THEN
        state.successor := me;
    END IF;
    PERFORM outbox.save_state(state);
    RETURN state;
END $$;
-- +goose StatementEnd

-- Returns state with a committed checkpoint as its mirror, and ends the
-- releases that the checkpoint has published.
-- +goose StatementBegin
CREATE FUNCTION outbox.mirror(state outbox.relay_state, checkpoint jsonb) RETURNS outbox.relay_state
LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    SELECT * INTO c FROM jsonb_to_record(checkpoint) AS (counter bigint, last_id bigint, snapshot pg_snapshot,
        floor bigint, anchor uuid, read_at timestamptz, system_id bigint, mark uuid);
    IF c.counter > state.counter THEN
        -- Behind a pooler, the server can change between two statements.
        IF NOT c.mark = ANY (state.marks) OR (c.last_id > state.last_id AND NOT outbox.has_anchor(c.last_id, c.anchor)) THEN
            RAISE 'this database lacks commits that the checkpoint describes' USING ERRCODE = 'OX002';
        END IF;
        IF outbox.finish_releases(state.counter, c.counter) THEN
            state.oldest_counter := c.counter;
        END IF;
    END IF;
    state.counter := c.counter;
    state.last_id := c.last_id;
    state.snapshot := c.snapshot;
    state.floor := c.floor;
    state.anchor := c.anchor;
    state.read_at := c.read_at;
    state.system_id := c.system_id;
    state.mirrored_at := now();
    RETURN state;
END $$;
-- +goose StatementEnd

-- Extends the lease, mirrors a newer checkpoint, and returns what others ask
-- of the relay. A term of zero gives the lease up, to the successor if one waits.
-- +goose StatementBegin
CREATE FUNCTION outbox.renew_lease(my_lease uuid, term interval, checkpoint jsonb, my_activity text, my_fault text,
    OUT paused boolean, OUT outranked boolean, OUT parked_revision bigint)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    state outbox.relay_state := outbox.hold_lease(my_lease);
BEGIN
    PERFORM outbox.refuse_subscriber();
    IF (checkpoint->'counter')::bigint > state.counter THEN
        state := outbox.mirror(state, checkpoint);
    END IF;
    state.expires_at := clock_timestamp() + term;
    state.activity := my_activity;
    state.fault := my_fault;
    IF term = '0' THEN
        state.lease := NULL;
        IF state.successor IS NOT NULL THEN
            state.holder := state.successor;
            state.successor := NULL;
            state.expires_at := clock_timestamp() + '1 second';
        END IF;
    END IF;
    PERFORM outbox.save_state(state);
    paused := (SELECT s.paused FROM outbox.settings AS s);
    outranked := state.successor IS NOT NULL;
    parked_revision := state.parked_revision;
END $$;
-- +goose StatementEnd

-- Ends recovery: the database now agrees with checkpoint, the one to go on
-- from, and knows the mark that the next ones will carry. A NULL identity
-- leaves the old one behind.
-- +goose StatementBegin
CREATE FUNCTION outbox.settle(my_lease uuid, checkpoint jsonb, next_mark uuid,
    my_name text, my_identity uuid, my_kafka_cluster text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    state outbox.relay_state := outbox.hold_lease(my_lease);
BEGIN
    IF (checkpoint->'counter')::bigint < state.counter THEN
        -- An operator may have discarded something since the relay looked.
        IF (checkpoint->'counter')::bigint < state.oldest_counter THEN
            RAISE 'this database can no longer go back to the checkpoint' USING ERRCODE = 'OX002';
        END IF;
        DELETE FROM outbox.published_slots;
    END IF;
    state := outbox.mirror(state, checkpoint);
    PERFORM outbox.undo_parking_after(state.counter), outbox.current_slot(), outbox.catch_up_ids();
    state.marks := ARRAY[(checkpoint->>'mark')::uuid, next_mark];
    state.name := my_name;
    state.identity := my_identity;
    state.kafka_cluster := my_kafka_cluster;
    state.expires_at := clock_timestamp() + (state.expires_at - now()); -- no renewal could get in meanwhile
    PERFORM outbox.save_state(state);
END $$;
-- +goose StatementEnd

-- Gives up an identity whose checkpoint describes another history. The next
-- recovery goes on from the mirror under a new one.
-- +goose StatementBegin
CREATE FUNCTION outbox.fork(my_lease uuid) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    state outbox.relay_state := outbox.hold_lease(my_lease);
BEGIN
    state.identity := NULL;
    state.forks := state.forks + 1;
    state.forked_at := now();
    PERFORM outbox.save_state(state);
END $$;
-- +goose StatementEnd

-- The operator's way on when the checkpoint is gone for good.
-- +goose StatementBegin
CREATE FUNCTION outbox.restart_from_mirror() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    state outbox.relay_state := outbox.lock_state();
BEGIN
    -- Beside a sound checkpoint, this would repeat the events that the mirror has not seen yet.
    IF state.expires_at > clock_timestamp() THEN
        RAISE 'the relay % holds the lease', state.holder
            USING ERRCODE = 'object_in_use', HINT = 'Stop every relay of this database first.';
    ELSIF (state.activity = 'stopped' AND strpos(state.fault, '`relay repair checkpoint`') > 0) IS NOT TRUE THEN
        RAISE 'no relay has stopped over its checkpoint, so there is nothing to repair'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Start a relay: it says if it needs this.';
    END IF;
    state.lease := NULL;
    state.identity := NULL;
    state.fault := NULL;
    PERFORM outbox.save_state(state);
    RETURN state.last_id;
END $$;
-- +goose StatementEnd

CREATE FUNCTION outbox.system_id() RETURNS bigint LANGUAGE sql STABLE SECURITY DEFINER
RETURN (SELECT system_identifier FROM pg_control_system());

-- Rows that look published, but were written after the mirror's read: their
-- ids came from a sequence that had been set back. Within one cluster their
-- xids still give them away, so only a move to another needs this scan.
CREATE VIEW outbox.stranded AS
SELECT e.id, e.created_at FROM outbox.events AS e
WHERE (SELECT system_id <> outbox.system_id() FROM outbox.state)
  AND e.id <= (SELECT last_id FROM outbox.state) AND e.created_at > (SELECT read_at FROM outbox.state);

CREATE FUNCTION outbox.count_stranded() RETURNS bigint LANGUAGE sql STABLE SECURITY DEFINER
RETURN (SELECT count(*) FROM outbox.stranded);

-- Gives stranded rows new ids, and the rows written after them too, so that
-- the order holds. Writers wait while it runs. Returns how many it moved.
-- +goose StatementBegin
CREATE FUNCTION outbox.renumber_stranded() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moved bigint;
BEGIN
    PERFORM outbox.commit_durably();
    LOCK TABLE outbox.events IN EXCLUSIVE MODE;
    PERFORM outbox.catch_up_ids();
    UPDATE outbox.events AS e SET id = later.new_id
    FROM (
        SELECT slot, id, nextval('outbox.event_id') AS new_id
        FROM (SELECT slot, id FROM outbox.events
              WHERE created_at >= (SELECT min(created_at) FROM outbox.stranded) ORDER BY id) AS in_order
    ) AS later
    WHERE (e.slot, e.id) = (later.slot, later.id);
    GET DIAGNOSTICS moved = ROW_COUNT;
    RETURN moved;
END $$;
-- +goose StatementEnd

CALL outbox.pin_plans('outbox.lock_state', 'outbox.save_state', 'outbox.acquire_lease', 'outbox.renew_lease',
    'outbox.settle', 'outbox.fork', 'outbox.restart_from_mirror');

CALL outbox.finish_migration(4);
