-- The first $2 events of the parked transaction $1, up to 64 MiB. Index: parked_events_pkey.
SELECT e.id, coalesce(e.topic, ''), e.partition, e.size,
       coalesce(e.idempotency_key, e.uuid::text), e.key, CASE WHEN $3 THEN e.payload END
FROM outbox.parked AS t, outbox.read_parked(
    int8multirange(int8range(t.xid::text::bigint, t.xid::text::bigint, '[]')), 0, t.id, $2, 67108864) AS e
WHERE t.id = $1 AND e.created_at = t.created_at
