-- Records, for `relay doctor`, that the holder of the lease was fenced.
SELECT outbox.note_fencing()
