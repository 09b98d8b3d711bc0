package simulation

// kind is a fault, or a situation that is hard to reach. A run must meet each one.
type kind string

var kinds []kind

func required(name string) kind {
	kinds = append(kinds, kind(name))
	return kind(name)
}

// rewrite is counted as the change of history that it brings.
const rewrite kind = "rewrite"

// Faults.
var (
	lostRequest    = required("lost request")
	lostReply      = required("lost reply")
	lateWrite      = required("write that lands late")
	crash          = required("crash")
	freeze         = required("freeze")
	cleanStop      = required("clean stop")
	meddling       = required("operator acts between two steps")
	postgresOutage = required("Postgres outage")
	kafkaOutage    = required("Kafka outage")
	noLeader       = required("partition without a leader, in mid-transaction")

	failover          = required("failover")
	hiddenFailover    = required("failover behind a pooler")
	restore           = required("restore into another cluster")
	clone             = required("clone")
	kafkaLoss         = required("Kafka loses commits")
	checkpointDeleted = required("checkpoint deleted")
)

// What writers and operators do.
var (
	rolledBack = required("rollback")
	paused     = required("pause")
	retried    = required("retry")
	discarded  = required("discard")
	repaired   = required("repair")
)

// What comes of it all.
var (
	lateCommit     = required("late commit")
	straddled      = required("transaction straddles a read")
	streamed       = required("transaction is streamed")
	floorRaised    = required("floor raised")
	deposed        = required("deposed relay writes")
	preempted      = required("lease is asked for")
	fenced         = required("fenced session")
	timedOut       = required("transaction times out")
	tooSlow        = required("transaction is too slow")
	rejected       = required("event refused in mid-transaction")
	parked         = required("parked")
	parkedBehind   = required("parked behind another")
	parkingUndone  = required("parking undone")
	overtaken      = required("parked transaction overtaken")
	stalled        = required("parking limit reached")
	released       = required("release")
	releaseUndone  = required("release undone")
	releaseRefused = required("release meets an operator's change")
	truncated      = required("slot truncated")
	forked         = required("fork")
	rewound        = required("cursor rewound")
	stopped        = required("stop for a person")
	allowedRepeat  = required("repeat that the contract allows")
)
