-- Deletes a step of expired keys and parking history. Skips locked rows.
SELECT outbox.prune()
