package web

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/daemon"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

// status is what the page shows. It holds no key, payload or secret.
type status struct {
	Version   string         `json:"version"`
	Instance  string         `json:"instance"`
	Databases []database     `json:"databases"`
	History   []daemon.Point `json:"history"`
}

type database struct {
	Name    string              `json:"name"`
	State   string              `json:"state"`
	Fault   string              `json:"fault"`
	LedHere bool                `json:"led_here"`
	Status  *admin.StatusReport `json:"status"` // nil if the database did not answer
	Parked  []parked            `json:"parked"`
}

type parked struct {
	ID      int64    `json:"id"`
	Topics  []string `json:"topics"`
	Events  int64    `json:"events"`
	Seconds float64  `json:"seconds"`
	Reason  string   `json:"reason"`
}

// newStatus charts the database named charted, or all of them if there is no such one.
func newStatus(d *daemon.Daemon, version, charted string) status {
	s := status{Version: version, Instance: d.Instance}
	for _, view := range d.Views(true) {
		s.Databases = append(s.Databases, newDatabase(view))
	}
	if !slices.ContainsFunc(s.Databases, func(db database) bool { return db.Name == charted }) {
		charted = ""
	}
	s.History = d.History(charted)
	return s
}

func newDatabase(view daemon.View) database {
	db := database{Name: view.Name, LedHere: view.Stats.Leader, Parked: []parked{}}
	if view.Err != nil {
		db.State, db.Fault = "unknown", terminal.SafeLines(cmp.Or(view.Stats.Fault, view.Err.Error()))
		return db
	}
	db.Status, db.State = &view.Status, view.Status.Activity
	db.Fault = terminal.SafeLines(cmp.Or(view.Stats.Fault, view.Status.Fault))
	for _, t := range view.Parked {
		reason := terminal.Safe(t.Reason)
		if t.Behind != 0 {
			reason = fmt.Sprintf("waits behind %d, with which it shares a key", t.Behind)
		}
		db.Parked = append(db.Parked, parked{t.ID, t.Topics, t.Events, max(0, time.Since(t.ParkedAt).Seconds()), reason})
	}
	return db
}
