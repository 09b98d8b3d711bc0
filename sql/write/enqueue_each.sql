-- Enqueues events in the order of a JSON array, and counts those that are no
-- duplicates. Keys and values are cut from one string of bytes, which spares
-- them any escaping. Locks their idempotency keys, if any.
SELECT count(*) FILTER (WHERE outbox.enqueue(topic, substr($2::bytea, key_at, key_bytes), substr($2::bytea, value_at, value_bytes),
    headers, idempotency_key, partition, value_at IS NULL, deliver_at))
FROM jsonb_to_recordset($1::text::jsonb) AS event (topic text, key_at integer, key_bytes integer, value_at integer, value_bytes integer,
    headers jsonb, idempotency_key text, partition integer, deliver_at timestamptz)
