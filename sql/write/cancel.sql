-- Withdraws a scheduled event. Locks it and its idempotency key; uses scheduled_by_key.
SELECT outbox.cancel($1::text, $2::text)
