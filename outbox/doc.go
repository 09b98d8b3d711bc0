// Package outbox writes events in the caller's Postgres transaction. If it
// commits, the relay publishes them to Kafka together, in order and once. If it
// rolls back, they never existed.
//
// Use [Enqueue] with pgx, and [EnqueueSQL] with database/sql, sqlx or GORM.
// Both call the SQL function outbox.enqueue, which package migrations installs.
// Neither talks to Kafka or depends on a running relay.
//
// Change the business row first, then enqueue. The row's lock then puts the
// events of concurrent transactions in the order of their changes.
package outbox
