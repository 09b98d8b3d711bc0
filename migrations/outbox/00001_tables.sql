-- Everything that the outbox stores. No table needs a seed row, so a
-- schema-only dump is a working installation.

-- +goose Up
CREATE SCHEMA IF NOT EXISTS outbox;

-- CACHE 1: a cached id could be used long after a higher one, which would break the order.
CREATE SEQUENCE outbox.event_id AS bigint CACHE 1;

-- Holds outbox.server_stamp() plus the slot that writers use. A sequence is
-- read without a snapshot and changed without leaving a dead row. Move it only
-- with setval: after nextval, a crash jumps it ahead.
CREATE SEQUENCE outbox.ring_position AS bigint;

-- Rows are only inserted, and leave by TRUNCATE of a whole slot.
-- A transaction is (xid, created_at): the xid alone can repeat after a restore.
CREATE TABLE outbox.events (
    id              bigint      NOT NULL,
    xid             xid8        NOT NULL,
    created_at      timestamptz NOT NULL,
    uuid            uuid        NOT NULL,
    size            integer     NOT NULL, -- bytes of key, payload, headers and idempotency key
    partition       integer,
    slot            smallint    NOT NULL,
    topic           text,                 -- NULL once erased
    key             bytea,
    payload         bytea,
    headers         bytea[],              -- name, value, name, value
    idempotency_key text
) PARTITION BY LIST (slot);

-- Events that wait for their deliver_at.
CREATE TABLE outbox.scheduled (
    deliver_at      timestamptz NOT NULL,
    created_at      timestamptz NOT NULL,
    uuid            uuid        NOT NULL,
    size            integer     NOT NULL,
    partition       integer,
    topic           text        NOT NULL,
    key             bytea,
    payload         bytea,
    headers         bytea[],
    idempotency_key text,
    xid             xid8        NOT NULL DEFAULT pg_current_xact_id(), -- for outbox.enqueued
    PRIMARY KEY (deliver_at, created_at, uuid)
);
CREATE INDEX scheduled_by_key ON outbox.scheduled (topic, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- Transactions that Kafka will not take, and those that wait behind them.
CREATE TABLE outbox.parked_transactions (
    id              bigint      PRIMARY KEY, -- its highest event id
    counter         bigint      NOT NULL,    -- the checkpoint that passes it; (counter, id) is the order
    release_counter bigint,                  -- the checkpoint that is to publish it, while that is in doubt
    xid             xid8        NOT NULL,
    created_at      timestamptz NOT NULL,
    events          bigint      NOT NULL,
    bytes           bigint      NOT NULL,
    parked_at       timestamptz NOT NULL DEFAULT now(),
    behind          bigint,                  -- the parked transaction that it waits for, or NULL if Kafka refused it
    reason          text        NOT NULL
);
CREATE INDEX parked_in_order ON outbox.parked_transactions (counter, id);
CREATE INDEX parked_in_release ON outbox.parked_transactions (release_counter) WHERE release_counter IS NOT NULL;

CREATE TABLE outbox.parked_events (LIKE outbox.events, PRIMARY KEY (xid, id));
ALTER TABLE outbox.parked_events DROP COLUMN slot;

-- How each parking ended, for as long as the ring holds its events.
CREATE TYPE outbox.parking_outcome AS ENUM ('released', 'discarded');
CREATE TABLE outbox.unparked_transactions (
    id          bigint                 PRIMARY KEY,
    xid         xid8                   NOT NULL,
    created_at  timestamptz            NOT NULL,
    unparked_at timestamptz            NOT NULL DEFAULT now(),
    outcome     outbox.parking_outcome NOT NULL
);

-- +goose StatementBegin
DO $$
BEGIN
    ALTER TABLE outbox.events ALTER payload SET COMPRESSION lz4;
    ALTER TABLE outbox.scheduled ALTER payload SET COMPRESSION lz4;
    ALTER TABLE outbox.parked_events ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- lz4 is a build option of Postgres
END $$;
-- +goose StatementEnd

-- A slot is truncated long before a vacuum of its inserts would pay.
CREATE TABLE outbox.events_0 PARTITION OF outbox.events (PRIMARY KEY (id)) FOR VALUES IN (0)
    WITH (autovacuum_vacuum_insert_threshold = -1);
CREATE TABLE outbox.events_1 PARTITION OF outbox.events (PRIMARY KEY (id)) FOR VALUES IN (1)
    WITH (autovacuum_vacuum_insert_threshold = -1);
CREATE TABLE outbox.events_2 PARTITION OF outbox.events (PRIMARY KEY (id)) FOR VALUES IN (2)
    WITH (autovacuum_vacuum_insert_threshold = -1);
-- It has every row. The predicate only keeps a query on ids alone from scanning all of it, which stale statistics can make look cheap.
CREATE INDEX events_by_xid ON outbox.events (xid, id) WHERE xid IS NOT NULL;

-- A row for each slot that is wholly published and serves out its retention.
CREATE TABLE outbox.published_slots (
    slot      smallint    PRIMARY KEY,
    newest_id bigint      NOT NULL,
    counter   bigint      NOT NULL, -- a checkpoint that had passed all of it
    since     timestamptz NOT NULL
);

CREATE TABLE outbox.idempotency_keys (
    expires_at timestamptz      NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    digest     bytea            NOT NULL, -- SHA-256 of the record's key and payload
    PRIMARY KEY (topic, key)
);
CREATE INDEX idempotency_keys_by_expiry ON outbox.idempotency_keys (expires_at);

-- At most one row; outbox.settings fills in the defaults.
CREATE TABLE outbox.setting_overrides (
    only_row           boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    max_event_bytes    integer  CONSTRAINT max_event_bytes_is_1048000_to_8388608
                                CHECK (max_event_bytes BETWEEN 1048000 AND 8388608),
    idempotency_window interval CONSTRAINT idempotency_window_is_positive CHECK (idempotency_window > '0'),
    paused             boolean,
    retention_paused   boolean
);

-- 1,048,000 bytes, our headers and Kafka's framing fit a default message.max.bytes.
CREATE VIEW outbox.settings AS
SELECT coalesce(max_event_bytes, 1048000)       AS max_event_bytes,
       coalesce(idempotency_window, '24 hours') AS idempotency_window,
       coalesce(paused, false)                  AS paused,
       coalesce(retention_paused, false)        AS retention_paused
FROM (SELECT) AS always LEFT JOIN outbox.setting_overrides ON only_row;

-- One row, written by the relay. Every update raises revision, so the live
-- version is the last index entry however many dead ones an old snapshot keeps.
CREATE TABLE outbox.relay_state (
    revision        bigint      PRIMARY KEY,
    source          uuid        NOT NULL DEFAULT gen_random_uuid(), -- names this database for life

    -- The lease.
    lease           uuid,                                      -- new with each acquisition
    holder          text,
    priority        integer     NOT NULL DEFAULT 0,
    expires_at      timestamptz NOT NULL DEFAULT '-infinity',
    successor       text,                                      -- a standby of higher priority that waits
    activity        text,                                      -- what the last holder was doing
    fault           text,                                      -- why it could not go on

    -- Who publishes. identity is NULL until a checkpoint has been committed under it.
    name            text,
    identity        uuid,
    kafka_cluster   text,
    marks           uuid[]      NOT NULL DEFAULT '{}',         -- those that the newest checkpoint can carry
    forks           integer     NOT NULL DEFAULT 0,
    forked_at       timestamptz,

    -- The mirror of a committed checkpoint.
    counter         bigint      NOT NULL DEFAULT 0,
    last_id         bigint      NOT NULL DEFAULT 0,            -- the last relayed id
    snapshot        pg_snapshot NOT NULL DEFAULT '1:1:',
    floor           bigint      NOT NULL DEFAULT 0,
    anchor          uuid,                                      -- the uuid of the row at last_id
    read_at         timestamptz NOT NULL DEFAULT 'epoch',
    system_id       bigint      NOT NULL DEFAULT 0,            -- the cluster that snapshot belongs to
    mirrored_at     timestamptz,

    oldest_counter  bigint      NOT NULL DEFAULT 0,            -- events that earlier checkpoints need are gone
    parked_revision bigint      NOT NULL DEFAULT 0             -- operators raise it to have the relay look again
);

CREATE VIEW outbox.state AS SELECT * FROM outbox.relay_state ORDER BY revision DESC LIMIT 1;

-- Our tables swing between empty and huge, and a plan cached while one was
-- empty would scan all of it later. These settings leave one plan: the index
-- that gives the query's ORDER BY.
-- +goose StatementBegin
CREATE PROCEDURE outbox.pin_plans(VARIADIC functions regproc[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f regproc;
BEGIN
    FOREACH f IN ARRAY functions LOOP
        EXECUTE format('ALTER FUNCTION %s
            SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
            SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
            SET enable_incremental_sort = off SET enable_hashjoin = off SET enable_mergejoin = off
            SET enable_memoize = off SET enable_indexscan = on SET jit = off
            SET max_parallel_workers_per_gather = 0 SET work_mem = ''32MB''', f::regprocedure);
    END LOOP;
END $$;
-- +goose StatementEnd

-- Each migration ends with this call, which records its version where any
-- migration tool and any dump will carry it, and closes what it added.
-- +goose StatementBegin
CREATE PROCEDURE outbox.finish_migration(version integer)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION outbox.schema_version() RETURNS integer
        LANGUAGE sql STABLE AS ''SELECT %s''', version);
    REVOKE ALL ON SCHEMA outbox FROM PUBLIC;
    REVOKE ALL ON ALL TABLES IN SCHEMA outbox FROM PUBLIC;
    REVOKE ALL ON ALL SEQUENCES IN SCHEMA outbox FROM PUBLIC;
    REVOKE ALL ON ALL ROUTINES IN SCHEMA outbox FROM PUBLIC;
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(1);
