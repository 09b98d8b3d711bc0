package outbox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"
)

// A CloudEvent is an event of CloudEvents 1.0.
type CloudEvent struct {
	// ID is unique within Source. If it is empty, one is generated.
	ID string
	// Source is a URI reference, such as "/shop/orders". It is required.
	Source string
	// Type, such as "com.example.order.paid", is required.
	Type string
	// Subject names what in Source the event is about.
	Subject string
	// Time is when it happened.
	Time time.Time
	// ContentType is the media type of Data. The default is application/json.
	ContentType string
	// DataSchema is the absolute URI of Data's schema.
	DataSchema string
	// Extensions are further attributes, named in lower-case letters and digits.
	Extensions map[string]string
	// Data becomes the record's value. Nil is sent as empty, not as a tombstone.
	Data []byte
}

var (
	extensionName  = regexp.MustCompile(`^[a-z0-9]+$`)
	coreAttributes = []string{"specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema", "data"}
)

// Message returns the event in the binary content mode of the Kafka binding:
// attributes in ce_ headers, and Data as the value. Errors wrap [ErrInvalid].
func (e CloudEvent) Message(topic string, key []byte) (Message, error) {
	if err := e.validate(); err != nil {
		return Message{}, fmt.Errorf("outbox: %w", err)
	}
	m := Message{Topic: topic, Key: key, Value: e.Data}
	if len(e.Data) == 0 {
		m.Value = []byte{}
	} else {
		e.ContentType = cmp.Or(e.ContentType, "application/json")
	}
	optional := func(name, value string) {
		if value != "" {
			m.Headers = append(m.Headers, Header{name, []byte(value)})
		}
	}
	m.Headers = []Header{
		{"ce_specversion", []byte("1.0")}, {"ce_id", []byte(cmp.Or(e.ID, rand.Text()))},
		{"ce_source", []byte(e.Source)}, {"ce_type", []byte(e.Type)},
	}
	optional("ce_subject", e.Subject)
	if !e.Time.IsZero() {
		optional("ce_time", e.Time.UTC().Format(time.RFC3339Nano))
	}
	optional("ce_dataschema", e.DataSchema)
	optional("content-type", e.ContentType)
	for _, name := range slices.Sorted(maps.Keys(e.Extensions)) {
		m.Headers = append(m.Headers, Header{"ce_" + name, []byte(e.Extensions[name])})
	}
	return m, nil
}

func (e CloudEvent) validate() error {
	if _, err := url.Parse(e.Source); err != nil || e.Source == "" {
		return invalid("a CloudEvent's Source must be a URI reference, not %.80q", e.Source)
	}
	if e.Type == "" {
		return invalid("a CloudEvent needs a Type")
	}
	if schema, err := url.Parse(e.DataSchema); e.DataSchema != "" && (err != nil || !schema.IsAbs()) {
		return invalid("a CloudEvent's DataSchema must be an absolute URI, not %.80q", e.DataSchema)
	}
	for name := range e.Extensions {
		if !extensionName.MatchString(name) || slices.Contains(coreAttributes, name) {
			return invalid("a CloudEvent's Extensions cannot be named %.80q", name)
		}
	}
	return nil
}
