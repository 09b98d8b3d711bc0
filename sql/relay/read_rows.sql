-- Whole transactions, or a page of one. Index: events_by_xid.
SELECT * FROM outbox.read_by_xid($1, $2, $3, $4, $5)
