-- Moves writers to another slot. Locks the state row.
SELECT outbox.rotate_ring($1, $2)
