-- Deletes a step of expired keys and parking history, from the given bounds on. Skips locked rows.
SELECT keys_from, history_from, more FROM outbox.prune($1, $2)
