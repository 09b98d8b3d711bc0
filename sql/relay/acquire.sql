-- Takes the lease if it is free, and reads the state and the server it is on.
-- Locks the state row only to change it.
SELECT current_database(), outbox.system_id(), source, lease, coalesce(holder, ''), priority,
       coalesce(name, ''), identity, coalesce(kafka_cluster, ''), marks, oldest_counter,
       counter, last_id, snapshot::text, floor, anchor, read_at, system_id
FROM outbox.acquire_lease($1, $2, $3, $4, $5)
