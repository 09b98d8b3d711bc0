-- Ends the backends of relays that froze or vanished in mid-transaction. They
-- ignore every server timeout, and keep their locks and xmin. No locks.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND starts_with(query, $1)
  AND xact_start IS NOT NULL AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '2 seconds'
