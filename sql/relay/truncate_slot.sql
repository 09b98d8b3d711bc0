-- Empties a published slot. Locks the state row, and the slot if nobody is using it.
SELECT outbox.truncate_slot($1, $2)
