-- Whether the row that a checkpoint ended on exists. Index: the slots' primary keys.
SELECT outbox.has_anchor($1, $2)
