-- Moves a step of the events due from $1 on into the ring. Also returns the time,
-- the oldest running xid and the next one. Skips locked rows. Index: the primary key.
SELECT due_from, more, now(), oldest::text::bigint, oldest::text::bigint + age(oldest::xid)
FROM outbox.deliver_due($1), pg_snapshot_xmin(pg_current_snapshot()) AS oldest
