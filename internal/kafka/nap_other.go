//go:build !linux

package kafka

import "time"

func nap(d time.Duration) { time.Sleep(d) }
