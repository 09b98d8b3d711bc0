-- Finds the rows that came from another cluster. Index: events_by_xid.
SELECT outbox.raise_floor($1)
