-- The topics in use, from a bounded sample: the last 10,000 ids, and as many unpublished events of each kind.
-- For each: whether unpublished events need it, and the highest partition that they name.
WITH newest AS (SELECT coalesce(max(last_id), 0) AS id FROM outbox.slot_bounds())
SELECT topic, bool_or(needed), coalesce(max(partition) FILTER (WHERE needed), -1)
FROM (
    SELECT topic, partition, false AS needed
    FROM newest, outbox.read_retained(newest.id - 10000, newest.id, $1, $2::text::pg_snapshot, $3) WHERE fate IN ('published', 'released')
    UNION ALL (SELECT topic, partition, true FROM outbox.pending WHERE state = 'queued' LIMIT 10000)
    UNION ALL (SELECT topic, partition, true FROM outbox.pending WHERE state = 'parked' LIMIT 10000)
    UNION ALL (SELECT topic, partition, true FROM outbox.pending WHERE state = 'scheduled' LIMIT 10000)
) AS sample
GROUP BY topic ORDER BY topic
