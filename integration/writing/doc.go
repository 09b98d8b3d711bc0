// Package writing proves, on real Postgres, what a writer is promised:
// outbox.enqueue, package outbox, the migrations, the examples and their pages.
package writing
