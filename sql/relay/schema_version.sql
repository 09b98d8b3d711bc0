-- The version of the installed schema. No locks.
SELECT outbox.schema_version()
