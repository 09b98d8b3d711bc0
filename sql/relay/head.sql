-- Opens a read: its snapshot, and whether the cursor's anchor exists. Index: the slots' primary keys.
SELECT pg_current_snapshot()::text, clock_timestamp(), outbox.has_anchor($1, $2)
