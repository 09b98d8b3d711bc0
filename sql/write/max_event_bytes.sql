-- The size limit of an event. No locks.
SELECT max_event_bytes FROM outbox.settings
