-- The parked transactions that have an event for the topic $1, or all if that is NULL. Scans the parked events.
SELECT coalesce(array_agg(id), '{}') FROM outbox.parked
WHERE $1::text IS NULL
   OR (xid, created_at) IN (SELECT xid, created_at FROM outbox.pending WHERE state = 'parked' AND topic = $1)
