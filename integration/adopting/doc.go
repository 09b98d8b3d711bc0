// Package adopting proves `relay adopt` against the real Debezium.
package adopting
