-- What doctor asks of the server, whether or not the outbox is installed. Catalogs only.
SELECT current_setting('server_version_num')::integer / 10000, pg_is_in_recovery(), current_user::text,
       current_setting('fsync')::boolean, current_setting('synchronous_commit'),
       EXISTS (SELECT FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
               WHERE n.nspname = 'outbox' AND p.proname = 'schema_version')
