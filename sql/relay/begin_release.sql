-- Claims parked transactions for a Kafka commit. Locks the state row, then theirs.
SELECT outbox.begin_release($1, $2, $3, $4, $5)
