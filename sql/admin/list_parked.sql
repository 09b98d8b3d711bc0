-- The oldest $1 parked transactions, or the one with the id $2. Index: parked_in_order.
SELECT id, created_at, parked_at, events, bytes, topics, coalesce(behind, 0), reason, releasing
FROM outbox.parked WHERE $2::bigint IS NULL OR id = $2
ORDER BY counter, id LIMIT $1
