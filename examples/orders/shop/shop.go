// Package shop is the business code of the demo: three services that talk only
// through Kafka. None of its event handlers checks for repeats, so one lost or
// repeated event would show in the audit.
package shop

import (
	"encoding/json"

	"github.com/outboxrelay/outbox-relay/outbox"
)

// The kinds of Event.
const (
	Paid       = "paid"
	Reserved   = "reserved"
	OutOfStock = "out-of-stock"
	Refunded   = "refunded"
)

// Event is what happened to an order.
type Event struct {
	Kind     string `json:"kind"`
	Order    int    `json:"order"`
	Customer int    `json:"customer"`
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
	Cents    int    `json:"cents"`
}

// Topics names the shop's topics.
type Topics struct {
	Orders        string // what happens to orders, for anyone who cares
	Inventory     string // paid orders, for the inventory service
	Stock         string // its answers
	Notifications string // what to tell customers
	Emails        string // what to send them
}

func (e Event) message(topic, key string) outbox.Message {
	value, _ := json.Marshal(e) // Cannot fail for this type.
	return outbox.Message{Topic: topic, Key: []byte(key), Value: value}
}
