// Package retention proves that the outbox stays small and cheap to read, and
// that keeping it so delays no writer and removes nothing unpublished.
package retention
