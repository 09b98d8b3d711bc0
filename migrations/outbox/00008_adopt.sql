-- Sends the inserts into a Debezium-style table through the outbox. These
-- functions run with their caller's rights, and are granted to nobody.

-- +goose Up

-- A string as Kafka Connect's JsonConverter writes it. Unlike Postgres, that escapes in
-- upper case, and escapes characters past U+FFFF. Other bytes would choose another partition.
-- +goose StatementBegin
CREATE FUNCTION outbox.connect_json(value text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    quoted text COLLATE "C" := to_json(value)::text;
BEGIN
    IF quoted !~ E'\\\\u|[\\U00010000-\\U0010FFFF]' THEN
        RETURN quoted;
    END IF;
    RETURN (
        SELECT string_agg(CASE
            WHEN part[1] IS NOT NULL THEN E'\\u' || upper(part[1])
            WHEN part[2] IS NOT NULL THEN E'\\u' || upper(to_hex(55296 + (ascii(part[2]) - 65536) / 1024))
                                       || E'\\u' || upper(to_hex(56320 + ascii(part[2]) % 1024))
            ELSE part[3] END, '' ORDER BY position)
        FROM regexp_matches(quoted, E'\\\\u(....)|([\\U00010000-\\U0010FFFF])|(\\\\.|[^\\\\\\U00010000-\\U0010FFFF]+)', 'g')
            WITH ORDINALITY AS parts (part, position));
END $$;
-- +goose StatementEnd

-- An expression for a column of the new row, as Kafka Connect would render it.
-- A key or payload is bytea; a header is text; a partition is an integer.
-- +goose StatementBegin
CREATE FUNCTION outbox.adopted_column(source regclass, column_name name, purpose text, as_json boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value text := format('NEW.%I', column_name);
    base  pg_type;
    kind  text;
BEGIN
    SELECT t.* INTO base FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = a.atttypid
    WHERE a.attrelid = source AND a.attname = column_name AND a.attnum > 0;
    IF NOT FOUND THEN
        RAISE 'table % has no column "%" for the %', source, column_name, purpose USING ERRCODE = 'undefined_column',
            HINT = (SELECT 'Its columns are ' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || '.'
                    FROM pg_attribute WHERE attrelid = source AND attnum > 0 AND NOT attisdropped);
    END IF;
    WHILE base.typtype = 'd' LOOP
        SELECT * INTO base FROM pg_type WHERE oid = base.typbasetype;
    END LOOP;
    kind := CASE
        WHEN base.typtype = 'e' OR base.typcategory = 'S' OR base.oid = ANY ('{uuid,json,jsonb}'::regtype[]) THEN 'string'
        WHEN base.oid = ANY ('{int2,int4,int8}'::regtype[]) THEN 'integer'
        ELSE base.typname END;

    IF purpose = 'partition' AND kind = 'integer' THEN
        RETURN value || '::integer';
    ELSIF purpose IN ('key', 'payload') AND kind = 'bytea' AND NOT as_json THEN
        RETURN value || '::bytea';
    END IF;
    value := CASE
        WHEN purpose = 'partition' THEN NULL
        -- concat calls the type's output function, as logical decoding does. A cast would trim a char(n).
        WHEN kind = 'string' THEN format('CASE WHEN %1$s IS NOT NULL THEN concat(%1$s) END', value)
        WHEN kind IN ('integer', 'bool') THEN value || '::text'
        WHEN purpose <> 'header' THEN NULL
        WHEN kind = 'timestamp' THEN format('floor(extract(epoch FROM %s) * %s)::text', value,
            (SELECT CASE WHEN atttypmod BETWEEN 0 AND 3 THEN 1000 ELSE 1000000 END
             FROM pg_attribute WHERE attrelid = source AND attname = column_name))
        WHEN kind = 'timestamptz' THEN format('to_char(%s AT TIME ZONE ''UTC'', ''YYYY-MM-DD"T"HH24:MI:SS.US"Z"'')', value)
    END;
    IF value IS NULL THEN
        RAISE 'column "%" of % is of type %, which cannot be the %', column_name, source, base.oid::regtype, purpose
            USING ERRCODE = 'datatype_mismatch', HINT = 'Write a trigger of your own that calls outbox.enqueue.';
    END IF;
    IF as_json THEN
        value := format(CASE kind WHEN 'string' THEN 'coalesce(outbox.connect_json(%s), ''null'')' ELSE 'coalesce(%s, ''null'')' END, value);
    END IF;
    RETURN CASE WHEN purpose IN ('key', 'payload') THEN format('convert_to(%s, ''UTF8'')', value) ELSE value END;
END $$;
-- +goose StatementEnd

-- The publications that list a table or one of its partitions, by name or wholesale.
-- +goose StatementBegin
CREATE FUNCTION outbox.publications_of(source regclass) RETURNS SETOF pg_publication
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_publication WHERE pubname IN (
        SELECT pubname FROM pg_publication_tables
        WHERE (schemaname, tablename) IN (
            SELECT nspname, relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
            WHERE c.oid = source OR c.oid IN (SELECT relid FROM pg_partition_tree(source)
                                              UNION SELECT relid FROM pg_partition_ancestors(source))))
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE PROCEDURE outbox.publish_inserts(publication name, inserts boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (
        SELECT format('ALTER PUBLICATION %I SET (publish = %L)', pubname, concat_ws(', ',
            CASE WHEN inserts THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
            CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END))
        FROM pg_publication WHERE pubname = publication);
END $$;
-- +goose StatementEnd

-- Keeps a table's later inserts from Debezium. Returns the publication that it changed, if any.
-- +goose StatementBegin
CREATE FUNCTION outbox.leave_publication(source regclass, publication name, mute boolean) RETURNS name
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publishers name[] := ARRAY(SELECT pubname FROM outbox.publications_of(source) WHERE pubinsert ORDER BY pubname);
    listed     record;
BEGIN
    IF publication = '' OR (publication IS NULL AND publishers = '{}') THEN
        RETURN NULL;
    END IF;
    publication := coalesce(publication, 'dbz_publication');
    IF publication <> ALL (publishers) THEN
        RAISE 'publication "%" does not publish inserts into %; those that do: %',
            publication, source, coalesce(nullif(array_to_string(publishers, ', '), ''), 'none')
            USING ERRCODE = 'undefined_object',
                HINT = 'Name Debezium''s with --publication. If Debezium reads none of them, pass --no-publication.';
    END IF;
    FOR listed IN
        SELECT r.prrelid::regclass AS relation, to_jsonb(r)->>'prqual' IS NOT NULL AS filtered -- prqual is new in Postgres 15
        FROM pg_publication_rel AS r JOIN pg_publication AS p ON p.oid = r.prpubid
        WHERE p.pubname = publication AND (r.prrelid = source OR r.prrelid IN (SELECT relid FROM pg_partition_tree(source)))
    LOOP
        IF listed.filtered THEN
            RAISE 'publication "%" filters the rows of %, and the relay would publish them all', publication, listed.relation
                USING ERRCODE = 'feature_not_supported', HINT = 'Write a trigger of your own that calls outbox.enqueue.';
        END IF;
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, listed.relation);
    END LOOP;
    IF publication IN (SELECT pubname FROM outbox.publications_of(source)) THEN
        IF mute IS NOT TRUE THEN
            RAISE 'publication "%" includes % wholesale, so the table cannot leave it', publication, source
                USING ERRCODE = 'object_not_in_prerequisite_state',
                    HINT = 'If its readers need no other table, --mute-publication stops it from publishing any inserts.';
        END IF;
        CALL outbox.publish_inserts(publication, false);
    END IF;
    RETURN publication;
END $$;
-- +goose StatementEnd

-- Waits until no transaction uses the table, and removes its adoption. Returns whether it had one.
-- The lock is what splits the rows: each is written wholly before this transaction or after it.
-- +goose StatementBegin
CREATE FUNCTION outbox.drop_adoption(source regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
DECLARE
    adoption regprocedure;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind IN ('r', 'p') AND relnamespace <> 'outbox'::regnamespace) THEN
        RAISE '% is not a table of the application', source USING ERRCODE = 'wrong_object_type';
    END IF;
    EXECUTE format('LOCK TABLE %s', source);
    adoption := (SELECT tgfoid FROM pg_trigger WHERE tgrelid = source AND tgname = 'outbox_relay');
    IF adoption IS NOT NULL THEN
        EXECUTE format('DROP TRIGGER outbox_relay ON %s; DROP FUNCTION %s', source, adoption);
    END IF;
    RETURN adoption IS NOT NULL;
END $$;
-- +goose StatementEnd

-- Adopts a table, or changes the options of an adopted one. Returns the publication that it changed, if any.
-- header_columns are 'column' or 'column:header'. A publication of '' leaves all publications alone.
-- +goose StatementBegin
CREATE FUNCTION outbox.adopt(source regclass,
    id_column name DEFAULT 'id', key_column name DEFAULT 'aggregateid', payload_column name DEFAULT 'payload',
    route_column name DEFAULT 'aggregatetype', topic text DEFAULT 'outbox.event.{}', header_columns text[] DEFAULT '{}',
    partition_column name DEFAULT NULL, trace_column name DEFAULT NULL, tombstone_on_empty boolean DEFAULT false,
    json_key boolean DEFAULT false, json_payload boolean DEFAULT false,
    publication name DEFAULT NULL, mute_publication boolean DEFAULT false)
RETURNS name LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adoption  text := 'outbox.adopted_' || left(encode(sha256(convert_to(source::text, 'UTF8')), 'hex'), 16);
    topic_sql text := quote_literal(topic);
    key       text := outbox.adopted_column(source, key_column, 'key', json_key);
    partition text := CASE WHEN partition_column IS NULL THEN 'NULL' ELSE outbox.adopted_column(source, partition_column, 'partition') END;
    payload   text := outbox.adopted_column(source, payload_column, 'payload', json_payload);
    headers   text := format('jsonb_build_array(jsonb_build_object(''key'', ''id'', ''value'', %s))',
                             outbox.adopted_column(source, id_column, 'header'));

    header      text;
    header_name text;
    was_adopted boolean;
    changed     name;
BEGIN
    IF (replace(topic, '{}', 'x') COLLATE "C" ~ '^[A-Za-z0-9._-]{1,249}$' AND topic !~ '^outbox-relay[._]') IS NOT TRUE THEN
        RAISE 'topic % cannot give a legal Kafka topic name', coalesce(to_json(topic)::text, 'NULL') USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use letters, digits, dots, underscores and hyphens, and {} for the value of the route column.';
    ELSIF strpos(topic, '{}') > 0 THEN
        topic_sql := format('replace(%L, ''{}'', %s)', topic, outbox.adopted_column(source, route_column, 'route'));
    END IF;
    IF tombstone_on_empty AND (SELECT atttypid FROM pg_attribute WHERE attrelid = source AND attname = payload_column) <> 'bytea'::regtype THEN
        -- Blank is what Java's String.trim takes it to be. Debezium never finds bytes blank.
        payload := format('CASE WHEN concat(NEW.%I) COLLATE "C" ~ %L THEN %s END', payload_column, '[^\x01-\x20]', payload);
    END IF;
    FOREACH header IN ARRAY header_columns LOOP
        header_name := btrim(coalesce(substring(header FROM ':(.*)'), header));
        PERFORM outbox.flatten_headers(jsonb_build_object(header_name, '')); -- refuses a reserved name now, not at each insert
        headers := format('%s || jsonb_build_object(''key'', %L, ''value'', %s)', headers, header_name,
            outbox.adopted_column(source, btrim(split_part(header, ':', 1))::name, 'header'));
    END LOOP;
    IF trace_column IS NOT NULL THEN
        -- The column is in the format of Java's Properties, which escapes with backslashes.
        headers := format('%s || (SELECT coalesce(jsonb_agg(jsonb_build_object(''key'', line[1], ''value'', replace(line[2], chr(92), ''''))), ''[]'')
            FROM regexp_matches(%s, %L, ''gn'') AS line)',
            headers, outbox.adopted_column(source, trace_column, 'trace context'), '^(traceparent|tracestate)=([^\r\n]+)');
    END IF;

    was_adopted := outbox.drop_adoption(source);
    IF NOT was_adopted OR coalesce(publication, 'dbz_publication') IN (SELECT pubname FROM outbox.publications_of(source) WHERE pubinsert) THEN
        changed := outbox.leave_publication(source, publication, mute_publication);
    END IF;
    -- A dropped table leaves its function behind.
    IF to_regproc(adoption) IS NOT NULL THEN
        EXECUTE format('DROP FUNCTION %s', adoption);
    END IF;
    -- SECURITY DEFINER: the application needs no new grant.
    EXECUTE format('CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
        adoption, format(E'DECLARE\n    payload bytea := %s;\nBEGIN\n    PERFORM outbox.enqueue(%s, %s, payload,\n        %s,\n'
            '        partition => %s, tombstone => payload IS NULL);\n    RETURN NULL;\nEND',
            payload, topic_sql, key, headers, partition));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', adoption);
    -- Deferred: Debezium publishes in commit order, so an application may insert its event before
    -- it locks the business row, as Hibernate does. At commit it holds every lock that it will take.
    EXECUTE format('CREATE CONSTRAINT TRIGGER outbox_relay AFTER INSERT ON %s DEFERRABLE INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION %s()', source, adoption);
    RETURN changed;
END $$;
-- +goose StatementEnd

-- Hands a table's later inserts back to a publication, or to nobody if that is ''. Returns the publication.
-- +goose StatementBegin
CREATE FUNCTION outbox.unadopt(source regclass, publication name DEFAULT NULL) RETURNS name
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publishes_inserts boolean;
    other             regclass;
BEGIN
    IF NOT outbox.drop_adoption(source) THEN
        RAISE 'table % is not adopted', source USING ERRCODE = 'object_not_in_prerequisite_state';
    ELSIF publication = '' THEN
        RETURN NULL;
    END IF;
    publication := coalesce(publication, 'dbz_publication');
    SELECT pubinsert INTO publishes_inserts FROM pg_publication WHERE pubname = publication;
    IF NOT FOUND THEN
        RAISE 'publication "%" does not exist, so nobody would publish the inserts into %', publication, source
            USING ERRCODE = 'undefined_object', HINT = 'Name Debezium''s with --publication, or pass --no-publication.';
    END IF;
    IF publication NOT IN (SELECT pubname FROM outbox.publications_of(source)) THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE %s', publication, source);
    END IF;
    IF NOT publishes_inserts THEN
        SELECT tgrelid INTO other FROM pg_trigger, outbox.publications_of(tgrelid) WHERE tgname = 'outbox_relay' AND pubname = publication;
        IF FOUND THEN
            RAISE 'publication "%" also includes the adopted table %, whose inserts would be published twice', publication, other
                USING ERRCODE = 'object_not_in_prerequisite_state',
                    HINT = 'Call outbox.unadopt for all of them in one transaction, with publication => '''' for all but the last.';
        END IF;
        CALL outbox.publish_inserts(publication, true);
    END IF;
    RETURN publication;
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(8);

-- +goose Down
-- Without this, goose would forget the version and leave the schema as it is.
-- +goose StatementBegin
DO $$
BEGIN
    RAISE 'the outbox schema has no way down, because it may hold unpublished events'
        USING HINT = 'Older relays run on a newer schema. To uninstall, DROP SCHEMA outbox CASCADE.';
END $$;
-- +goose StatementEnd
