package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/connect"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(&cli.Command{
		Name:  "status",
		Usage: "Show the leader, the backlog, what is parked and the disk use",
		Description: "Reads the view outbox.status of each database, so it needs neither a relay nor Kafka.\n" +
			"The exit status is 1 if the relay has recorded a fault. To judge the whole set-up, run \"relay doctor\".",
		Action: survey(status),
	})
}

func status(ctx context.Context, cmd *cli.Command, db connect.Database) error {
	pool, err := reach(ctx, db)
	if err != nil {
		return err
	}
	defer pool.Close()
	s, err := admin.Status(ctx, pool)
	if err != nil {
		return err
	}
	value := struct {
		Database string `json:"database"`
		admin.StatusReport
	}{db.Name, s}
	return verdict(report(cmd, value, func(p *terminal.Printer) { printStatus(p, db.Name, s) }), s.Fault != "")
}

func printStatus(p *terminal.Printer, database string, s admin.StatusReport) {
	p.Row("database", database)
	p.Row("name", cmp.Or(s.Name, "none: no relay has published yet"))
	if s.Leader == "" {
		p.Row("leader", "none")
	} else {
		p.Row("leader", s.Leader+", "+s.Activity)
	}
	if s.Fault != "" {
		p.Row("fault", s.Fault)
	}
	if s.Paused {
		p.Row("publishing", `paused until "relay resume"`)
	}
	if s.RetentionPaused {
		p.Row("retention", `paused until "relay resume --retention"`)
	}
	p.Row("last relayed id", s.LastRelayedID)
	p.Row("backlog", roughly(s.BacklogIsEstimate, s.Backlog)+oldest(s.Backlog, s.OldestPendingSeconds))
	p.Row("parked", counted(s.ParkedEvents, "event")+" in "+counted(s.ParkedTransactions, "transaction")+
		oldest(s.ParkedEvents, s.OldestParkedSeconds))
	p.Row("scheduled", roughly(s.ScheduledIsEstimate, s.Scheduled))
	if s.FencingsLastHour > 0 {
		p.Row("fenced", counted(s.FencingsLastHour, "time")+" in the last hour")
	}
	if s.ForkedAt != nil {
		p.Row("history changed", counted(s.Forks, "time")+", last at "+moment(*s.ForkedAt))
	}
	p.Row("disk", terminal.Bytes(s.DiskBytes))
}

func roughly(estimate bool, events int64) string {
	if estimate {
		return "about " + counted(events, "event")
	}
	return counted(events, "event")
}

func oldest(events int64, seconds float64) string {
	if events == 0 {
		return ""
	}
	return fmt.Sprintf(", the oldest for %s", age(time.Duration(seconds*float64(time.Second))))
}
