-- Scans the ring, but only after a move to another cluster.
SELECT outbox.count_stranded()
