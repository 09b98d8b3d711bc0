-- The one row of outbox.status. Takes no lock that a writer or the relay waits for.
SELECT coalesce(name, ''), coalesce(leader, ''), activity, coalesce(fault, ''), paused, retention_paused,
       last_relayed_id, mirrored_at, backlog, backlog_is_estimate,
       coalesce(date_part('epoch', oldest_pending_age), 0),
       parked_transactions, parked_events, coalesce(date_part('epoch', oldest_parked_age), 0),
       scheduled, scheduled_is_estimate, fencings_last_hour, forks, forked_at, disk_bytes
FROM outbox.status
