-- Sums up those same rows. After a recovery ($4) the cursor's snapshot may be
-- another cluster's, so what runs here now says nothing of its xids. Index: events_by_xid.
SELECT * FROM outbox.read_spans(CASE WHEN $4 THEN outbox.unfinished_xids($1) ELSE outbox.finished_since($1) END, $2, $3)
