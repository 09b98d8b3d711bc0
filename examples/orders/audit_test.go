package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/examples/orders/shop"
)

func TestAuditFailsOnEachPlantedFault(t *testing.T) {
	type facts struct {
		books
		statuses     map[int]string
		reservations map[int]int
		emails       []shop.Email
	}
	for name, plant := range map[string]func(*facts){
		"none":                      func(*facts) {},
		"a lost payment event":      func(f *facts) { f.statuses[1], f.reservations[1] = "paid", 0 },
		"a lost answer":             func(f *facts) { f.statuses[1] = "paid" },
		"a repeated reservation":    func(f *facts) { f.reservations[1]++ },
		"reserved and refunded":     func(f *facts) { f.reservations[2]++ },
		"a repeated refund":         func(f *facts) { f.centsTaken -= 1250 },
		"stock deducted twice":      func(f *facts) { f.unitsGone++ },
		"a lost email":              func(f *facts) { f.emails = f.emails[1:] },
		"an email for no order":     func(f *facts) { f.emails = append(f.emails, shop.Email{Order: 9}) },
		"a loss hidden by a repeat": func(f *facts) { f.emails[0] = f.emails[1] },
	} {
		t.Run(name, func(t *testing.T) {
			f := facts{
				books{centsTaken: 1250, centsReserved: 1250, unitsGone: 1, unitsConfirmed: 1},
				map[int]string{1: "confirmed", 2: "refunded"},
				map[int]int{1: 1},
				[]shop.Email{{Order: 1, About: shop.Paid}, {Order: 2, About: shop.Paid}, {Order: 2, About: shop.Refunded}},
			}
			plant(&f)
			f.tally(f.statuses, f.reservations, f.emails)
			require.Equal(t, name == "none", f.print())
		})
	}
}
