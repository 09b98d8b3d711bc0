-- Moves a step of the events due from $1 on into the ring. Also returns the time,
-- the oldest running xid and the next one. Skips locked rows. Index: the primary key.
SELECT due_from, more, now(), pg_snapshot_xmin(pg_current_snapshot())::text::bigint, outbox.next_xid()
FROM outbox.deliver_due($1)
