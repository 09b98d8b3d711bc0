// Package integration proves the relay's guarantees with the built binary, on
// real Postgres and real Apache Kafka, under both of Kafka's transaction protocols.
package integration
