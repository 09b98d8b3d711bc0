-- Copies transactions to the parked table, then locks the state row. Index: events_by_xid.
SELECT outbox.park($1, $2, $3, $4)
