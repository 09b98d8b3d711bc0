package nap

import (
	"syscall"
	"time"
)

// For sleeps for d, or less if a signal comes.
func For(d time.Duration) {
	length := syscall.NsecToTimespec(d.Nanoseconds())
	_ = syscall.Nanosleep(&length, nil)
}
