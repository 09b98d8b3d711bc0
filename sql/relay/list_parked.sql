-- A page of parked transactions. Index: parked_in_order.
SELECT xid, created_at, id, events, bytes, counter, coalesce(behind, 0), reason FROM outbox.list_parked($1, $2, $3)
