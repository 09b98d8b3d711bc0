-- The poll of an idle database. It reads no table, so any isolation level will do.
SELECT pg_current_snapshot()::text
