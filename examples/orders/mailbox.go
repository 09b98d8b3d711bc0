package main

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
)

// mailbox collects the emails that a read_committed consumer sees.
type mailbox struct {
	close func()

	mu     sync.Mutex
	emails []shop.Email
	next   map[int32]int64
}

func readEmails(s *stage) (*mailbox, error) {
	client, err := kgo.NewClient(seeds(), kgo.ConsumeTopics(s.topics.Emails),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	m := &mailbox{close: client.Close, next: map[int32]int64{}}
	go func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(m.add)
		}
	}()
	return m, nil
}

func (m *mailbox) add(rec *kgo.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.next[rec.Partition] = rec.Offset + 1
	if !rec.Attrs.IsControl() {
		var email shop.Email
		_ = json.Unmarshal(rec.Value, &email) // A garbled one belongs to no order, which fails the audit.
		m.emails = append(m.emails, email)
	}
}

func (m *mailbox) all() []shop.Email {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.emails
}

func (m *mailbox) count() int { return len(m.all()) }

func (m *mailbox) position(partition int32) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.next[partition]
}
