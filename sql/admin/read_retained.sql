-- One page of a walk through the ring. Indexes: the slots' primary keys, and events_by_xid for each row that passes.
SELECT id, xid, created_at, uuid, size, coalesce(partition, -1), coalesce(topic, ''), key, payload,
       array_send(headers), convert_to(idempotency_key, 'UTF8'), highest_id, fate::text
FROM outbox.read_retained($1, $2, $3, $4::text::pg_snapshot, $5, $6, $7, $8, $9)
