package outboxtest_test

import (
	"fmt"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

func ExampleFormat() {
	// In a test: msgs, err := outboxtest.Enqueued(ctx, tx)
	msgs := []outbox.Message{
		{Topic: "orders", Key: []byte("42"), Value: []byte(`{"status":"paid"}`), IdempotencyKey: "pay-42"},
		{Topic: "carts", Key: []byte("7"), Tombstone: true, Headers: []outbox.Header{{Key: "why", Value: []byte("paid")}}},
	}
	fmt.Print(outboxtest.Format(msgs))
	// Output:
	// orders key=`42` value=`{"status":"paid"}` idempotency-key=`pay-42`
	// carts key=`7` value=null header[`why`]=`paid`
}
