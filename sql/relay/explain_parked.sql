-- Updates why transactions are parked. Locks the state row, then theirs.
SELECT outbox.explain_parked($1, $2)
