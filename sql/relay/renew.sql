-- Extends or gives up the lease, and mirrors a checkpoint. Locks the state row.
SELECT * FROM outbox.renew_lease($1, $2, $3, $4, nullif($5, ''))
