// Package nap sleeps for fractions of a millisecond, which time.Sleep rounds up on Linux.
package nap
