-- Who publishes, and the mirror of its checkpoint: one row, even if no relay has run. No lock.
SELECT coalesce(name, ''), coalesce(kafka_cluster, ''), identity, source,
       coalesce(last_id, 0), coalesce(snapshot, '1:1:')::text, coalesce(floor, 0), forked_at, current_database()
FROM (SELECT) AS always LEFT JOIN outbox.state ON true
