-- Tells this run of this server, and this incarnation of the table, from all others. No locks.
SELECT pg_postmaster_start_time(), 'outbox.events'::regclass::oid, pg_is_in_recovery()
