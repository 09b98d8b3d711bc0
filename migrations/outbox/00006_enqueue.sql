-- What writers call.

-- +goose Up

-- +goose StatementBegin
CREATE FUNCTION outbox.refuse(argument text, problem text, hint text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'outbox.enqueue: % %', argument, problem USING ERRCODE = 'invalid_parameter_value', HINT = hint;
END $$;
-- +goose StatementEnd

-- Whether a topic needs no closer look. Postgres inlines this, like the other one-line functions here.
CREATE FUNCTION outbox.is_usual_topic(topic text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (topic COLLATE "C" ~ '^[A-Za-z0-9][A-Za-z0-9._-]*$' AND octet_length(topic) <= 249
    AND NOT starts_with(topic COLLATE "C", 'outbox-relay')) IS TRUE;

-- +goose StatementBegin
CREATE FUNCTION outbox.check_topic(topic text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (topic COLLATE "C" ~ '^[A-Za-z0-9._-]+$' AND octet_length(topic) <= 249 AND topic NOT IN ('.', '..')) IS NOT TRUE THEN
        PERFORM outbox.refuse('topic', format('%s is not a legal Kafka topic name', coalesce(to_json(left(topic, 80))::text, 'NULL')),
            'Use 1 to 249 letters, digits, dots, underscores and hyphens.');
    ELSIF topic COLLATE "C" ~ '^(outbox-relay[._]|__(consumer_offsets|transaction_state|share_group_state|cluster_metadata)$)' THEN
        PERFORM outbox.refuse('topic', format('"%s" belongs to the relay or to Kafka', topic));
    END IF;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.check_size(size bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox.refuse('payload', format('makes an event of %s bytes with its key and headers, over the limit of %s', size, max_event_bytes),
        'Raise max.message.bytes in Kafka, then max_event_bytes with outbox.configure.')
    FROM outbox.settings WHERE size > max_event_bytes;
    RETURN size;
END $$;
-- +goose StatementEnd

-- What an event counts toward the size limit.
CREATE FUNCTION outbox.event_size(key bytea, payload bytea, headers bytea[], idempotency_key text) RETURNS bigint LANGUAGE sql STABLE
RETURN coalesce(octet_length(payload), 0)::bigint + coalesce(octet_length(key), 0)
    + coalesce(pg_column_size(headers), 0) + coalesce(octet_length(idempotency_key), 0);

CREATE FUNCTION outbox.is_key_type(type regtype) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN type = ANY ('{bytea,text,varchar,uuid,int8,int4,int2}'::regtype[]);

-- Turns either form of headers into name, value, name, value.
-- +goose StatementBegin
CREATE FUNCTION outbox.flatten_headers(headers jsonb) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    forms constant text := 'Pass {"name": "text"}, or [{"key": "name", "value": "text"}, {"key": "name", "base64": "AAE="}]. A value may be null.';
    header jsonb;
    flat   bytea[];
    value  bytea;
BEGIN
    CASE jsonb_typeof(headers)
        WHEN 'null' THEN RETURN NULL;
        WHEN 'object' THEN headers := jsonb_path_query_array(headers, '$.keyvalue()');
        WHEN 'array' THEN NULL;
        ELSE PERFORM outbox.refuse('headers', 'must be an object or an array', forms);
    END CASE;
    FOR header IN SELECT jsonb_array_elements(headers) LOOP
        IF (jsonb_typeof(header->'key') = 'string' AND header->>'key' <> '') IS NOT TRUE THEN
            PERFORM outbox.refuse('headers', 'has an entry without a name', forms);
        ELSIF (header->>'key') COLLATE "C" ~* '^(idempotency-key$|outbox-)' THEN
            PERFORM outbox.refuse('headers', format('uses the reserved name %s', to_json(left(header->>'key', 80))),
                'The relay sets idempotency-key and every outbox- header. Pass your own key as idempotency_key.');
        ELSIF jsonb_typeof(header->'value') IN ('string', 'null') AND NOT header ? 'base64' THEN
            value := convert_to(header->>'value', 'UTF8');
        ELSIF jsonb_typeof(header->'base64') = 'string' AND NOT header ? 'value'
            AND (header->>'base64') COLLATE "C" ~ '^[A-Za-z0-9+/\n]*=?=?$'
            AND length(replace(header->>'base64', E'\n', '')) % 4 = 0 THEN
            value := decode(header->>'base64', 'base64');
        ELSE
            PERFORM outbox.refuse('headers', format('has no text, null or base64 value for %s', to_json(left(header->>'key', 80))), forms);
        END IF;
        flat := array_append(flat, convert_to(header->>'key', 'UTF8'));
        flat := array_append(flat, value);
    END LOOP;
    RETURN flat;
END $$;
-- +goose StatementEnd

CREATE FUNCTION outbox.content_digest(key bytea, payload bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN sha256(coalesce(sha256(key), '') || '\x00'::bytea || coalesce(sha256(payload), ''));

-- Remembers an idempotency key. Returns false if it is known, with the same content.
-- +goose StatementBegin
CREATE FUNCTION outbox.claim_key(event_topic text, event_key text, content bytea, deliver_at timestamptz) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF octet_length(event_key) NOT BETWEEN 1 AND 1024 THEN
        PERFORM outbox.refuse('idempotency_key', 'must be 1 to 1024 bytes long', 'Pass NULL to have one generated.');
    END IF;
    INSERT INTO outbox.idempotency_keys AS known
    SELECT greatest(now(), deliver_at) + idempotency_window, event_topic, event_key, content FROM outbox.settings
    ON CONFLICT (topic, key) DO UPDATE SET expires_at = excluded.expires_at, digest = excluded.digest
    WHERE known.expires_at < now();
    IF FOUND THEN
        RETURN true;
    END IF;
    IF content <> (SELECT digest FROM outbox.idempotency_keys WHERE topic = event_topic AND key = event_key) THEN
        RAISE 'outbox.enqueue: idempotency_key was already used on this topic with another key or payload'
            USING ERRCODE = 'unique_violation', HINT = 'A retry must repeat its content. A new event needs a new idempotency_key.';
    END IF;
    RETURN false;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.enqueue(topic text, key anycompatible, payload bytea, headers jsonb DEFAULT NULL,
    idempotency_key text DEFAULT NULL, partition integer DEFAULT NULL, tombstone boolean DEFAULT false,
    deliver_at timestamptz DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key_bytes bytea;
    flat      bytea[];
    size      bigint;
    slot      smallint;
BEGIN
    -- Postgres sets each expression up anew in each transaction, so the usual call meets as few as can be.
    IF NOT outbox.is_usual_topic(topic) THEN
        PERFORM outbox.check_topic(topic);
    END IF;

    IF pg_typeof(key) = 'bytea'::regtype THEN
        key_bytes := key;
    ELSIF NOT outbox.is_key_type(pg_typeof(key)) THEN
        PERFORM outbox.refuse('key', format('cannot be of type %s', pg_typeof(key)), 'Cast it to text, bytea, uuid or an integer.');
    ELSIF starts_with(key::text COLLATE "C", E'\\x') THEN
        key_bytes := outbox.text_bytes('key', key::text);
    ELSE
        key_bytes := convert_to(key::text, 'UTF8');
    END IF;

    size := octet_length(payload) + coalesce(octet_length(key_bytes), 0);
    IF (size <= 1048000 AND NOT tombstone AND num_nonnulls(headers, idempotency_key, partition, deliver_at) = 0) IS NOT TRUE THEN
        IF tombstone THEN
            IF payload IS NOT NULL OR key_bytes IS NULL THEN
                PERFORM outbox.refuse('tombstone', 'needs a key and a NULL payload');
            END IF;
        ELSIF payload IS NULL THEN
            PERFORM outbox.refuse('payload', 'is NULL', 'To delete a key downstream, pass the key and tombstone => true.');
        END IF;
        IF partition < 0 THEN
            PERFORM outbox.refuse('partition', 'is negative', 'Pass NULL to partition by key.');
        END IF;
        IF headers IS NOT NULL THEN
            flat := outbox.flatten_headers(headers);
        END IF;

        size := outbox.event_size(key_bytes, payload, flat, idempotency_key);
        IF size > 1048000 THEN
            PERFORM outbox.check_size(size);
        END IF;

        IF idempotency_key IS NOT NULL THEN
            IF NOT outbox.claim_key(topic, idempotency_key, outbox.content_digest(key_bytes, payload), deliver_at) THEN
                RETURN false;
            END IF;
        END IF;

        IF deliver_at IS NOT NULL THEN
            IF deliver_at = 'infinity' THEN
                PERFORM outbox.refuse('deliver_at', 'is infinity');
            ELSIF deliver_at > clock_timestamp() THEN
                INSERT INTO outbox.scheduled VALUES (deliver_at, clock_timestamp(), gen_random_uuid(), size,
                    partition, topic, key_bytes, payload, flat, idempotency_key);
                RETURN true;
            END IF;
        END IF;
    END IF;

    -- The slot first: finding it may catch the ids up.
    slot := outbox.current_slot();
    INSERT INTO outbox.events VALUES (outbox.next_id(), pg_current_xact_id(), now(), gen_random_uuid(), size,
        partition, slot, topic, key_bytes, payload, flat, idempotency_key);
    RETURN true;
END $$;
-- +goose StatementEnd

-- Bytes that a driver sent without a type arrive as text in this form, and would be published as hex.
-- This and the overloads below run on the caller's search_path, which is cheaper, so they qualify every name.
-- +goose StatementBegin
CREATE FUNCTION outbox.text_bytes(argument text, value text) RETURNS bytea LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.starts_with(value COLLATE pg_catalog."C", E'\\x')
        AND value COLLATE pg_catalog."C" OPERATOR(pg_catalog.~) E'^\\\\x(?:[0-9A-Fa-f][0-9A-Fa-f])*$' THEN
        PERFORM outbox.refuse(argument, 'is text that looks like hex-encoded bytes', 'Cast the parameter to bytea, as in $1::bytea.');
    END IF;
    RETURN pg_catalog.convert_to(value, 'UTF8');
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.enqueue(topic text, key anycompatible, payload text, headers jsonb DEFAULT NULL,
    idempotency_key text DEFAULT NULL, partition integer DEFAULT NULL, tombstone boolean DEFAULT false,
    deliver_at timestamptz DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN outbox.enqueue(topic, key, outbox.text_bytes('payload', payload), headers, idempotency_key, partition, tombstone, deliver_at);
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.enqueue(topic text, key anycompatible, payload json, headers jsonb DEFAULT NULL,
    idempotency_key text DEFAULT NULL, partition integer DEFAULT NULL, tombstone boolean DEFAULT false,
    deliver_at timestamptz DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN outbox.enqueue(topic, key, pg_catalog.convert_to(payload::pg_catalog.text, 'UTF8'), headers, idempotency_key, partition, tombstone, deliver_at);
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.enqueue(topic text, key anycompatible, payload jsonb, headers jsonb DEFAULT NULL,
    idempotency_key text DEFAULT NULL, partition integer DEFAULT NULL, tombstone boolean DEFAULT false,
    deliver_at timestamptz DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN outbox.enqueue(topic, key, pg_catalog.convert_to(payload::pg_catalog.text, 'UTF8'), headers, idempotency_key, partition, tombstone, deliver_at);
END $$;
-- +goose StatementEnd

CREATE FUNCTION outbox.to_bytes(argument text, value bytea) RETURNS bytea LANGUAGE sql IMMUTABLE RETURN value;
CREATE FUNCTION outbox.to_bytes(argument text, value anyelement) RETURNS bytea LANGUAGE sql
AS 'SELECT outbox.text_bytes(argument, value::pg_catalog.text)';

-- Enqueues events that differ only in key and payload, in one INSERT. Returns how many.
-- +goose StatementBegin
CREATE FUNCTION outbox.enqueue_many(topic text, keys anycompatiblearray, payloads anyarray, headers jsonb DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    flat bytea[];
    slot smallint;
BEGIN
    IF NOT outbox.is_usual_topic(topic) THEN
        PERFORM outbox.check_topic(topic);
    END IF;
    IF NOT outbox.is_key_type(pg_typeof(keys[1])) THEN
        PERFORM outbox.refuse('keys', format('cannot be of type %s', pg_typeof(keys)), 'Cast each to text, bytea, uuid or an integer.');
    ELSIF pg_typeof(payloads) <> ALL ('{bytea[],text[],varchar[],json[],jsonb[]}'::regtype[]) THEN
        PERFORM outbox.refuse('payloads', format('cannot be of type %s', pg_typeof(payloads)), 'Cast each to text, json, jsonb or bytea.');
    ELSIF num_nulls(VARIADIC payloads) IS DISTINCT FROM 0 THEN
        PERFORM outbox.refuse('payloads', 'is NULL or holds a NULL',
            'array_agg of no rows is NULL: add HAVING count(*) > 0. For a tombstone, call outbox.enqueue.');
    ELSIF array_ndims(payloads) > 1 OR array_ndims(keys) > 1 THEN
        PERFORM outbox.refuse('keys and payloads', 'must have one dimension');
    ELSIF cardinality(keys) <> cardinality(payloads) THEN
        PERFORM outbox.refuse('keys', format('has %s elements, and payloads has %s', cardinality(keys), cardinality(payloads)));
    END IF;
    IF headers IS NOT NULL THEN
        flat := outbox.flatten_headers(headers);
    END IF;

    slot := outbox.current_slot();
    INSERT INTO outbox.events
    SELECT outbox.next_id(), pg_current_xact_id(), now(), gen_random_uuid(),
        CASE WHEN size > 1048000 THEN outbox.check_size(size) ELSE size END, NULL, slot, topic, key, payload, flat
    -- In FROM, unnest would first copy all elements, and spill them to disk.
    FROM (SELECT outbox.to_bytes('keys', unnest(keys)), outbox.to_bytes('payloads', unnest(payloads))) AS event (key, payload),
        LATERAL (SELECT outbox.event_size(key, payload, flat, NULL)) AS measured (size);
    RETURN cardinality(payloads);
END $$;
-- +goose StatementEnd

-- Withdraws a scheduled event and frees its key. Returns false if there is none, or it is on its way.
-- +goose StatementBegin
CREATE FUNCTION outbox.cancel(topic text, idempotency_key text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    DELETE FROM outbox.scheduled AS s WHERE s.topic = cancel.topic AND s.idempotency_key = cancel.idempotency_key;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM outbox.idempotency_keys AS k WHERE k.topic = cancel.topic AND k.key = cancel.idempotency_key;
    RETURN true;
END $$;
-- +goose StatementEnd

CALL outbox.pin_plans('outbox.cancel');

-- What the caller's transaction has enqueued so far, for tests. It scans outbox.scheduled.
-- +goose StatementBegin
CREATE FUNCTION outbox.enqueued() RETURNS TABLE (id bigint, topic text, key bytea, payload bytea, headers bytea[],
    idempotency_key text, partition integer, created_at timestamptz, deliver_at timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT id, topic, key, payload, headers, idempotency_key, partition, created_at, NULL
    FROM outbox.events WHERE xid = pg_current_xact_id_if_assigned() AND created_at = now()
    UNION ALL
    SELECT NULL, topic, key, payload, headers, idempotency_key, partition, created_at, deliver_at
    FROM outbox.scheduled WHERE xid = pg_current_xact_id_if_assigned() AND created_at >= now()
    ORDER BY id, created_at
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.grant_writer(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s, outbox.enqueue_many, outbox.text_bytes, outbox.refuse, outbox.cancel, outbox.enqueued, outbox.held_back TO %I',
        (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
         WHERE pronamespace = 'outbox'::regnamespace AND proname = 'enqueue'), role);
    EXECUTE format('GRANT SELECT ON outbox.pending, outbox.settings TO %I', role);
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(6);
