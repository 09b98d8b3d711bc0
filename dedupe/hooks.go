package dedupe

import "github.com/twmb/franz-go/pkg/kgo"

// Hooks report what a member does. Any may be nil. They are called from
// several goroutines at once, and must return quickly.
type Hooks struct {
	// OnCommit is called for each partition that a transaction moved on.
	OnCommit func(Commit)
	// OnLag is called about once a second for each partition that the member owns.
	OnLag func(Lag)
	// OnFailure is called for each failed attempt, of a handler or of a server.
	OnFailure func(Failure)
}

// Commit counts what one committed transaction did for one partition.
type Commit struct {
	Topic       string
	Partition   int32
	NextOffset  int64 // where the partition goes on
	Handled     int   // records whose effects were applied
	Duplicates  int   // records that Consume had already seen
	DeadLetters int   // records that Consume put in the dead-letter table
	Outputs     int   // records that Transform produced
}

// Lag is how far a partition's committed offset is behind its end.
type Lag struct {
	Topic     string
	Partition int32
	Offsets   int64 // transaction markers count too, as in Kafka's own tools
}

// Failure is one failed attempt.
type Failure struct {
	Err     error       // in full, so it may quote the record; the log has only its kind
	Record  *kgo.Record // nil when no record is to blame
	Attempt int         // counts the failures in a row, from 1
}
