-- Describes the slots. Locks the state row.
SELECT number, is_current, age IS NULL, coalesce(age, '0'), coalesce(published_for, '0') FROM outbox.observe_ring($1)
