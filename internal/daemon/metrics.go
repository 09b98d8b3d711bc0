package daemon

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/outboxrelay/outbox-relay/relay"
)

const prefix = "outbox_relay_"

var byDatabase = []string{"database"}

// A figure is a metric that is read from a View at each scrape.
type figure struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(View) float64
}

func gauge[N int64 | float64](name, help string, read func(View) N) figure {
	return figure{prometheus.NewDesc(prefix+name, help, byDatabase, nil), prometheus.GaugeValue,
		func(v View) float64 { return float64(read(v)) }}
}

func counter(name, help string, read func(View) int64) figure {
	f := gauge(name, help, read)
	f.kind = prometheus.CounterValue
	return f
}

func flag(name, help string, read func(View) bool) figure {
	return gauge(name, help, func(v View) int64 {
		if read(v) {
			return 1
		}
		return 0
	})
}

// These belong to the relay, not to its Kafka client, so they outlast each recovery.
var relayFigures = []figure{
	flag("leader", "1 while this daemon holds the lease.", func(v View) bool { return v.Stats.Leader }),
	flag("ready", "1 while this daemon publishes or stands by.", func(v View) bool { return v.Stats.Ready }),
	flag("faulted", "1 while a fault keeps this daemon from publishing.", func(v View) bool { return v.Stats.Fault != "" }),
	flag("database_up", "1 if this daemon could read outbox.status.", func(v View) bool { return v.Err == nil }),
	counter("events_total", "Events published.", func(v View) int64 { return v.Stats.Events }),
	counter("commits_total", "Kafka transactions committed.", func(v View) int64 { return v.Stats.Commits }),
	counter("aborts_total", "Kafka transactions aborted.", func(v View) int64 { return v.Stats.Aborts }),
	counter("fencings_total", "Times that Kafka fenced this daemon.", func(v View) int64 { return v.Stats.Fencings }),
	counter("forks_total", "Changes of history that this daemon found.", func(v View) int64 { return v.Stats.Forks }),
}

// These are absent while the database does not answer: a zero would read as healthy.
var databaseFigures = []figure{
	flag("lease_held", "1 while any relay holds the lease.", func(v View) bool { return v.Status.Leader != "" }),
	flag("paused", "1 while an operator has paused publishing.", func(v View) bool { return v.Status.Paused }),
	gauge("last_relayed_id", "The last relayed id.", func(v View) int64 { return v.Status.LastRelayedID }),
	gauge("backlog_events", "Events that wait, estimated above 10,000.", func(v View) int64 { return v.Status.Backlog }),
	gauge("oldest_pending_age_seconds", "Age of the oldest event that waits.", func(v View) float64 { return v.Status.OldestPendingSeconds }),
	gauge("parked_events", "Events that are parked.", func(v View) int64 { return v.Status.ParkedEvents }),
	gauge("parked_transactions", "Transactions that are parked.", func(v View) int64 { return v.Status.ParkedTransactions }),
	gauge("scheduled_events", "Events that wait for their deliver_at.", func(v View) int64 { return v.Status.Scheduled }),
	gauge("disk_bytes", "Size of the outbox's tables and indexes.", func(v View) int64 { return v.Status.DiskBytes }),
	// A fork is found at start-up, before any scrape could see its counter at zero.
	gauge("last_fork_timestamp_seconds", "When history last changed, or 0.", func(v View) int64 {
		if v.Status.ForkedAt == nil {
			return 0
		}
		return v.Status.ForkedAt.Unix()
	}),
}

type timings struct{ commit, lag *prometheus.HistogramVec }

func newTimings() timings {
	histogram := func(name, help string, longer ...float64) *prometheus.HistogramVec {
		bounds := append([]float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}, longer...)
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: bounds}, byDatabase)
	}
	return timings{
		commit: histogram("commit_duration_seconds", "Time taken by each Kafka transaction that held events."),
		lag:    histogram("lag_seconds", "Time from enqueue to commit, for each Kafka transaction that held events.", 60, 600),
	}
}

func (t timings) observer(database string) func(relay.Commit) {
	commit, lag := t.commit.WithLabelValues(database), t.lag.WithLabelValues(database)
	return func(c relay.Commit) {
		commit.Observe(c.Duration.Seconds())
		lag.Observe(c.Lag.Seconds())
	}
}

// Describe leaves the daemon an unchecked prometheus.Collector.
func (d *Daemon) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (d *Daemon) Collect(metrics chan<- prometheus.Metric) {
	for _, view := range d.Views(false) {
		send := func(figures []figure) {
			for _, f := range figures {
				metrics <- prometheus.MustNewConstMetric(f.desc, f.kind, f.read(view), view.Name)
			}
		}
		send(relayFigures)
		if view.Err == nil {
			send(databaseFigures)
		}
	}
	d.timings.commit.Collect(metrics)
	d.timings.lag.Collect(metrics)
}
