-- Enqueues one event, and counts it unless it is a duplicate. Locks its idempotency key, if any.
SELECT outbox.enqueue($1::text, $2::bytea, $3::bytea, $4::text::jsonb, $5::text, $6::integer, $7::boolean, $8::text::timestamptz)::integer
