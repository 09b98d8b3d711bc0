-- The rows below the cursor of transactions that finished since its snapshot. Index: events_by_xid.
SELECT * FROM outbox.read_by_xid(outbox.finished_since($1), $2, $3, $4, $5)
