package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
)

// A payload opens with its event's number, by which the consumer checks it off.
const (
	payloadOpening = `{"event":"`
	numberDigits   = 10
	numberEnd      = len(payloadOpening) + numberDigits
	keyPrefix      = "order-"
)

// variety is how many bytes of payloads pass before one repeats. It is more than
// one batch for each partition, so no compressor sees a repeat.
const variety = 16 << 20

// payloads are JSON orders of one exact size.
type payloads struct{ bodies []string }

var payloadCache sync.Map

func payloadsOf(size int) *payloads {
	if known, ok := payloadCache.Load(size); ok {
		return known.(*payloads)
	}
	random := rand.New(rand.NewPCG(1, uint64(size)))
	p := &payloads{bodies: make([]string, variety/size+1)}
	for i := range p.bodies {
		p.bodies[i] = orderBody(random, size-numberEnd)
	}
	payloadCache.Store(size, p)
	return p
}

var words = strings.Fields(`amber basket cotton desk espresso folding garden hand indoor jacket kettle lamp
	merino notebook oak pocket quilted running steel travel umbrella velvet wireless yoga zinc black large small`)

func orderBody(random *rand.Rand, size int) string {
	word := func() string { return words[random.IntN(len(words))] }
	body := fmt.Appendf(nil, `","order_id":"%016x","customer":%d,"status":"paid","currency":"EUR","total":%.2f,"lines":[`,
		random.Uint64(), random.IntN(10_000_000), random.Float64()*900)
	const closing, end = `],"note":"`, `"}`
	for comma := ""; ; comma = "," {
		line := fmt.Sprintf(`%s{"sku":"%08X","name":"%s %s","quantity":%d,"price":%.2f}`,
			comma, random.Uint32(), word(), word(), 1+random.IntN(9), random.Float64()*200)
		if len(body)+len(line)+len(closing)+len(end) > size {
			break
		}
		body = append(body, line...)
	}
	body = append(body, closing...)
	for len(body) < size {
		body = append(body, word()+" "...)
	}
	return string(body[:size-len(end)]) + end
}

// event returns the key and payload of event n, the same that database.load writes.
func (p *payloads) event(n int) (key string, payload []byte) {
	body := p.bodies[n%len(p.bodies)]
	payload = fmt.Appendf(make([]byte, 0, numberEnd+len(body)), "%s%0*d", payloadOpening, numberDigits, n)
	return keyPrefix + strconv.Itoa(n), append(payload, body...)
}

// identify returns the number of the event that has exactly this payload.
func (p *payloads) identify(payload []byte) (int, error) {
	if len(payload) > numberEnd {
		n, err := strconv.Atoi(string(payload[len(payloadOpening):numberEnd]))
		if err == nil && n >= 0 && string(payload[numberEnd:]) == p.bodies[n%len(p.bodies)] {
			return n, nil
		}
	}
	return 0, fmt.Errorf("a record has a payload that was never written: %.60q", payload)
}
