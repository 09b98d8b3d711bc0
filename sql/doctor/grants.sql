-- What the role $1 lacks of the relay's grants, whether it is an operator, and whether PUBLIC is let in.
-- The functions are read from outbox.grant_relay, so that their list exists once. Catalogs only.
WITH routines AS (
    SELECT p.oid, p.proname, p.prosrc FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace WHERE n.nspname = 'outbox'
)
SELECT ARRAY(
           SELECT 'the schema outbox' WHERE NOT has_schema_privilege($1::name, 'outbox', 'USAGE')
           UNION ALL
           SELECT 'outbox.' || needed.proname
           FROM routines AS granter, regexp_matches(granter.prosrc, 'outbox\.(\w+)', 'g') AS word, routines AS needed
           WHERE granter.proname = 'grant_relay' AND needed.proname = word[1]
             AND NOT has_function_privilege($1::name, needed.oid, 'EXECUTE')),
       EXISTS (SELECT FROM routines WHERE proname = 'configure' AND has_function_privilege($1::name, oid, 'EXECUTE')),
       has_schema_privilege('public', 'outbox', 'USAGE')
           AND EXISTS (SELECT FROM routines WHERE has_function_privilege('public', oid, 'EXECUTE'))
