-- Moves a step of due events into the ring. Skips locked rows. Index: the primary key.
SELECT outbox.deliver_due()
