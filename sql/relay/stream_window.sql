-- The rows above the cursor, in a backlog, in any order. Needs pin_plan. Index: the slots' primary keys.
SELECT * FROM outbox.stream_by_id($1, $2, $3)
