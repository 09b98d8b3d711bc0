-- The idle poll. Index: events_by_xid.
SELECT outbox.has_news($1, $2), pg_current_snapshot()::text
