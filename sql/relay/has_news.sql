-- The idle poll. Index: events_by_xid.
SELECT news, seen::text FROM outbox.await_news($1, $2, $3, $4, $5)
