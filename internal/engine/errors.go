package engine

import (
	"errors"
	"fmt"
)

// Errors of a [Store] or [Session] that the engine tells apart. All end in recovery.
var (
	ErrLeaseLost      = errors.New("another relay has taken the lease")
	ErrHistoryChanged = errors.New("the database server or its history has changed")
	ErrFenced         = errors.New("another producer has taken this relay's transactional id")
	ErrTooSlow        = errors.New("a Kafka transaction was still being sent at its timeout")
	ErrNoLeader       = errors.New("a Kafka partition has no leader")
	// ErrRestart is no failure: the next session starts with what this one has learnt.
	ErrRestart       = errors.New("a new Kafka session is needed")
	ErrParkedChanged = fmt.Errorf("%w: an operator changed the parked transactions", ErrRestart)
)

// Fault is an error that a person can mend.
type Fault struct {
	Err    error
	Remedy string
	// Final faults always stop the relay. The others stop only one that has
	// never been ready: later they may be a passing state, such as a failover.
	Final bool
}

// Error returns the cause, then the remedy.
func (f *Fault) Error() string { return f.Err.Error() + "; " + f.Remedy }

// Unwrap returns the cause.
func (f *Fault) Unwrap() error { return f.Err }
