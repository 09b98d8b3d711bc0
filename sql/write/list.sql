-- The rows of outbox.pending, or of a function like it, as JSON that every driver reads alike. No locks.
SELECT coalesce(json_agg(json_build_object(
    'Topic', topic, 'Key', encode(key, 'base64'), 'Value', encode(payload, 'base64'), 'Tombstone', payload IS NULL,
    'Flat', ARRAY(SELECT encode(part, 'base64') FROM unnest(headers) AS part),
    'IdempotencyKey', idempotency_key, 'Partition', partition, 'DeliverAt', deliver_at) ORDER BY id, created_at), '[]')::text
FROM %s
