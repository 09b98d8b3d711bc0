-- Whole parked transactions, or a page of one. Index: the primary key.
SELECT * FROM outbox.read_parked($1, $2, $3, $4, $5)
