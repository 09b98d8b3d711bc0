package shop

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Email is a message to a customer.
type Email struct {
	Order   int    `json:"order"`
	About   string `json:"about"` // the kind of Event
	Subject string `json:"subject"`
}

// Notifications is the notification service, which has no database.
type Notifications struct{ Topics Topics }

// Compose turns an event into an email.
func (n Notifications) Compose(_ context.Context, rec *kgo.Record) ([]*kgo.Record, error) {
	var e Event
	if err := json.Unmarshal(rec.Value, &e); err != nil {
		return nil, err
	}
	email, err := json.Marshal(Email{e.Order, e.Kind, fmt.Sprintf("Order %d: $%d.%02d %s", e.Order, e.Cents/100, e.Cents%100, e.Kind)})
	return []*kgo.Record{{Topic: n.Topics.Emails, Key: rec.Key, Value: email}}, err
}
