package engine

// What a relay can be doing. The holder of the lease stores it for operators.
const (
	activityStarting   = "starting"
	activityStandby    = "standby"
	activityRecovering = "recovering"
	activityPublishing = "publishing"
	activityPaused     = "paused"
	activityStalled    = "stalled"
	activityStopped    = "stopped"
)

// Stats has the fields of relay.Stats, which describes them.
type Stats struct {
	Leader       bool
	Ready        bool
	Activity     string
	Fault        string
	LastID       int64
	Events       int64
	Commits      int64
	Aborts       int64
	Fencings     int64
	Forks        int64
	ParkedEvents int64
}

// Stats is safe to call from any goroutine.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stats
}

func (e *Engine) update(change func(*Stats)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.stats)
}
