// Package verify compares the retained events with what Kafka holds.
//
// It fingerprints the events that the mirror calls published, and then the
// records that a read_committed consumer gets. Kafka is read second, so it
// has all that the mirror promised, whatever traffic runs. Sorting the
// fingerprints on disk joins the two sides in bounded memory.
package verify

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/inspect"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

// Config says what to verify.
type Config struct {
	Filter       admin.Filter
	KafkaOptions []kgo.Opt
	// Wait is how long an open Kafka transaction may hide a partition's records.
	Wait     time.Duration
	Progress admin.Progress
}

type verifier struct {
	Config
	report Report
	client *kgo.Client
	admin  *kadm.Client
	state  admin.State

	topics      []*topic
	topicByName map[string]*topic
	oldest      time.Time // of the events to compare

	fingerprint fingerprinter
	entries     *sorter[entry]
	places      *sorter[place]
	keys        *sorter[entry] // of compacted topics: the records, and the events that have none
	suspects    *sorter[suspect]
}

// Run verifies. An error means that it could not finish, not that the data is wrong.
func Run(ctx context.Context, pool *pgxpool.Pool, config Config) (Report, error) {
	client, err := inspect.NewClient(config.KafkaOptions)
	if err != nil {
		return Report{}, err
	}
	defer client.Close()
	v := &verifier{
		Config: config, client: client, admin: kadm.NewClient(client),
		report: Report{Examples: []Problem{}}, topicByName: map[string]*topic{}, oldest: time.Now(),
		entries: newSorter(byIdentity), places: newSorter(byPlace), keys: newSorter(byKey), suspects: newSorter(byEarlyID),
	}
	defer func() { v.entries.close(); v.places.close(); v.keys.close(); v.suspects.close() }()

	walk, err := admin.StartWalk(ctx, pool, config.Filter)
	if err != nil {
		return Report{}, err
	}
	v.state = walk.State
	if err := inspect.RequireCluster(ctx, v.admin, v.state.KafkaCluster); err != nil {
		return Report{}, err
	}
	if err := walk.Each(ctx, "reading Postgres", v.Progress, v.addEvents); err != nil {
		return Report{}, err
	}
	if v.report.Events > 0 {
		for _, step := range []func(context.Context) error{v.readTopics, v.join, v.checkCompaction, v.checkOrder, v.judgeSuspects} {
			if err := step(ctx); err != nil {
				return Report{}, err
			}
		}
	}

	r := &v.report
	r.trimExamples()
	r.OK = len(r.Examples) == 0
	r.Topics = len(v.topics)
	r.Overtaken = walk.Overtaken
	r.HistoryChanged = v.state.ForkedAt != nil && v.state.ForkedAt.After(v.oldest)
	return *r, nil
}

func (v *verifier) addEvents(page []admin.Retained) error {
	page = slices.DeleteFunc(page, func(event admin.Retained) bool { return v.report.Skipped.Skip(event.Fate) })
	records := kafka.Records(admin.Events(page), v.state.Source)
	for i, event := range page {
		t, written := v.topic(event.Topic), time.UnixMicro(event.Tx.CreatedAt)
		e := v.fingerprint.of(&records[i])
		e.Kind, e.Topic, e.At, e.Partition = isEvent, t.index, written.UnixMilli(), event.Partition
		e.ID, e.HighestID, e.Xid, e.Released = event.ID, event.HighestID, event.Tx.Xid, event.Fate == admin.Released
		v.entries.add(e)

		v.report.Events++
		t.hasReleased = t.hasReleased || e.Released
		if written.Before(v.oldest) {
			v.oldest = written
		}
	}
	return nil
}

func (v *verifier) blame(verdict Verdict, e entry) {
	v.report.add(Problem{verdict, e.ID, v.topics[e.Topic].name, e.Partition, e.Offset})
}

// meeting is an event, if there is one, and what has been met of its identity.
type meeting struct {
	first           entry
	found, replayed bool
}

// join meets each event with its records.
func (v *verifier) join(ctx context.Context) error {
	m := meeting{first: entry{Kind: isRecord}}
	var done int64
	err := v.entries.each(ctx, func(e entry) error {
		if done++; done%1024 == 0 {
			v.Progress("comparing", done, v.entries.count)
		}
		if e.Identity != m.first.Identity || e.Identity2 != m.first.Identity2 {
			v.conclude(m)
			m = meeting{first: e}
		}
		if e.Kind != isEvent {
			v.meet(&m, e)
		}
		return nil
	})
	v.conclude(m)
	return err
}

func (v *verifier) meet(m *meeting, record entry) {
	event := m.first
	switch {
	case record.Kind == isReplay:
		v.report.ReplayedRecords++
		m.replayed = m.replayed || record.Content == event.Content
	case event.Kind != isEvent:
		v.report.OtherRecords++
	case m.found:
		v.report.add(Problem{Repeated, event.ID, v.topics[event.Topic].name, record.Partition, record.Offset})
	default:
		m.found = true
		record.ID, record.HighestID, record.Xid, record.Released = event.ID, event.HighestID, event.Xid, event.Released
		// A key's partition is not checked: it changes when partitions are added.
		if record.Content != event.Content || event.Partition >= 0 && record.Partition != event.Partition {
			v.blame(Altered, record)
		}
		v.addPlaces(record)
	}
	if v.topics[record.Topic].compacted && record.Key != 0 {
		v.keys.add(record)
	}
}

func (v *verifier) conclude(m meeting) {
	if m.first.Kind != isEvent || m.found {
		return
	}
	switch t := v.topics[m.first.Topic]; {
	case m.replayed:
		v.report.Restored++
	case t.mayHaveExpired(time.UnixMilli(m.first.At)):
		v.report.Expired++
	case t.compacted && m.first.Key != 0:
		v.keys.add(m.first)
	default:
		v.blame(Lost, m.first)
	}
}
