-- Sums up the rows of some transactions on one side of a window. Index: events_by_xid.
SELECT * FROM outbox.read_spans($1, $2, $3)
