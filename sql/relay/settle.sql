-- Ends recovery. Locks the state row, and the parked rows that it undoes.
SELECT outbox.settle($1, $2, $3, $4, $5, $6)
