-- Enqueues events that share a topic and headers, and counts them. Each key, unless its
-- length is NULL, and then its value are cut from one string of bytes. No locks.
SELECT outbox.enqueue_many($1::text, array_agg(substr($2::bytea, at, key_bytes)),
    array_agg(substr($2::bytea, at + coalesce(key_bytes, 0), value_bytes)), $3::text::jsonb)
FROM unnest($4::text::integer[], $5::text::integer[], $6::text::integer[]) AS event (at, key_bytes, value_bytes)
