-- The rows above the cursor. Index: the slots' primary keys.
SELECT * FROM outbox.read_by_id($1, $2, $3)
