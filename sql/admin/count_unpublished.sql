-- The unpublished events of one topic and key. Scans all that is unpublished.
SELECT count(*) FILTER (WHERE state = 'queued'), count(*) FILTER (WHERE state = 'parked'),
       count(*) FILTER (WHERE state = 'scheduled')
FROM outbox.pending WHERE topic = $1 AND key = $2
