package simulation

import (
	"slices"
	"time"

	"github.com/google/uuid"
)

// rewriteHistory makes the next of the changes of history that this one has in store.
func (w *world) rewriteHistory() {
	if len(w.rewrites) == 0 {
		return
	}
	db, change := w.databases[0], w.rewrites[0]
	switch change {
	case failover, hiddenFailover:
		w.goBack(db, pick(w, 3, 10, 40))
	case restore:
		w.goBack(db, pick(w, 1, 10, len(db.past)))
		w.moveToAnotherCluster(db)
	case clone:
		twin := &database{past: slices.Clone(db.past), server: db.server, systemID: db.systemID}
		w.goBack(twin, pick(w, 1, 10, 40))
		w.databases = append(w.databases, twin)
		w.supervise(twin, "clone", 0)
	case kafkaLoss:
		if !w.loseCommits(db.identity.ID) {
			return
		}
	case checkpointDeleted:
		for i := range w.kafka.log {
			w.kafka.log[i].checkpoint = nil
		}
		w.breakSessions()
	}
	if change == failover || change == restore {
		// Behind a pooler no call fails: the next one just reaches another server.
		db.downTill = time.Now().Add(w.upTo(2 * time.Second))
	}
	w.logf("%s: sequence %d, next xid %d, mirror %d at id %d", change, db.lastID, db.nextXid, db.mirror.Counter, db.mirror.LastID)
	w.count(change)
	w.rewrites, w.rewritten = w.rewrites[1:], change
}

func (w *world) postgresWentBack() bool {
	return slices.Contains([]kind{failover, hiddenFailover, restore, clone}, w.rewritten)
}

// goBack starts a new server that lacks fewer than n of the last commits. It draws their ids and xids again.
func (w *world) goBack(db *database, n int) {
	db.past = db.past[:len(db.past)-w.rand.IntN(min(n, len(db.past)))]
	db.contents = db.past[len(db.past)-1]
	db.writers, db.xmax = nil, db.nextXid
	db.server.StartedAt = w.timestamp()
	w.identityLost = w.identityLost || db.identity.ID == uuid.Nil
	w.allowRepeats(db)
}

// moveToAnotherCluster keeps the rows' xids, which new transactions may then be given too.
func (w *world) moveToAnotherCluster(db *database) {
	db.nextXid = pick(w, 3, db.nextXid+5000)
	if len(db.rows) > 0 && w.chance(0.7) {
		db.nextXid = max(pick(w, db.rows...).Tx.Xid, 10) - uint64(w.rand.IntN(6))
	}
	db.xmax = db.nextXid
	db.systemID++
	db.server.Table++
	db.past = []contents{db.contents}
}

// loseCommits takes the last few commits from Kafka, as an unclean election does.
func (w *world) loseCommits(identity uuid.UUID) bool {
	log := w.kafka.log
	if len(log) == 0 || log[len(log)-1].identity != identity {
		return false
	}
	for n := pick(w, 1, 2, 5, 20); n > 0 && len(log) > 0 && log[len(log)-1].identity == identity; n-- {
		for _, e := range log[len(log)-1].events {
			t := w.transactionOf(&e)
			t.delivered, t.lostInKafka = 0, true
		}
		log = log[:len(log)-1]
	}
	w.kafka.log = log
	w.breakSessions()
	return true
}

// breakSessions stands for the errors with which producers notice that a log has changed under them.
func (w *world) breakSessions() {
	for identity := range w.kafka.epochs {
		w.kafka.epochs[identity]++
	}
}

// repair is outbox.restart_from_mirror, which an operator runs when a relay has stopped and says so.
func (w *world) repair(db *database) {
	if db.expiresAt.After(time.Now()) || db.activity != "stopped" || db.fault == "" {
		return
	}
	w.count(repaired)
	w.logf("repair")
	w.operatorWrite(db, func() { db.lease, db.identity.ID, db.fault = uuid.Nil, uuid.Nil, "" })
	w.allowRepeats(db)
	for _, t := range w.transactions {
		// The stop has reported this loss.
		t.writtenOff = t.writtenOff || t.lostInKafka
	}
}
