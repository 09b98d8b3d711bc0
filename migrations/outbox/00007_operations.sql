-- What operators call.

-- +goose Up

-- Gives a role what a 'writer', the 'relay' or an 'operator' needs. The schema's owner calls it.
-- +goose StatementBegin
CREATE FUNCTION outbox.grant_access(role name, access text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE 'role "%" does not exist', role USING ERRCODE = 'undefined_object';
    END IF;
    CASE lower(btrim(access))
        WHEN 'writer' THEN PERFORM outbox.grant_writer(role);
        WHEN 'relay' THEN PERFORM outbox.grant_relay(role);
        ELSE RAISE 'access must be writer, relay or operator, not %', quote_nullable(access) USING ERRCODE = 'invalid_parameter_value';
    END CASE;
    EXECUTE format('GRANT USAGE ON SCHEMA outbox TO %1$I; GRANT EXECUTE ON FUNCTION outbox.schema_version TO %1$I', role);
END $$;
-- +goose StatementEnd

CALL outbox.finish_migration(7);
