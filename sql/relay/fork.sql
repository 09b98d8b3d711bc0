-- Gives up the identity. Locks the state row.
SELECT outbox.fork($1)
