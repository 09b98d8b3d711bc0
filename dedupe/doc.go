// Package dedupe applies each Kafka record's effects exactly once: in Postgres
// with [Consume], in Kafka with [Transform], or from your own loop with [Claim].
//
// A handler can run more than once for a record. What it writes through its
// transaction, or returns as output, takes effect once; nothing else does.
//
// # How Consume works
//
// The group's offsets live in the table inbox.offsets. A member that is given a
// partition writes a new owner token there, ends any transaction that the last
// owner left open, and reads on from the stored offset.
//
// Each partition then runs batches. A batch is one transaction: it locks the
// offset row if token and offset are as expected, claims its idempotency keys
// in one statement, calls the handler for those that were free, and moves the
// offset. There is no savepoint per record. When a record fails, the batch
// rolls back, those before it commit without it, and it is tried alone.
//
// After any failure the member asks Postgres where the offset stands, and never
// guesses whether a commit happened. If the answer is not its own doing (it was
// fenced, an operator moved the offset, a failover lost commits), it leaves the
// group and joins again.
//
// # How Transform works
//
// Handlers run over a batch, and then the outputs and the offsets of the
// handled records commit in one Kafka transaction. Whatever did not commit is
// fetched again. The group's generation fences a member that lost its partitions.
package dedupe
