package kafka

import (
	"syscall"
	"time"
)

// nap sleeps for d or a little less. On Linux, [time.Sleep] rounds up to a millisecond.
func nap(d time.Duration) {
	length := syscall.NsecToTimespec(d.Nanoseconds())
	_ = syscall.Nanosleep(&length, nil) // a signal ends it early
}
