-- The rows above the cursor, when few are expected. Index: the slots' primary keys.
SELECT * FROM outbox.read_by_id($1, $2, $3)
