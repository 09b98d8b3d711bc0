package main

import (
	"maps"
	"strconv"
	"time"
)

// settingsFile holds what the last sweep chose. The relay has no entry: it runs on its defaults.
const settingsFile = "bench/settings.json"

// The profiles besides those that the shapes name.
const (
	latencyProfile = "latency"
	rateProfile    = "live rate"
	leanProfile    = "least memory"
)

// tuning is a side's settings for one kind of load. Debezium's are connector properties.
type tuning map[string]string

// settings holds a tuning for each side and profile.
type settings map[string]map[string]tuning

func (s settings) of(tuned *side, profile string) tuning { return s[tuned.name][profile] }

func (t tuning) with(changes tuning) tuning {
	changed := tuning{}
	maps.Copy(changed, t)
	maps.Copy(changed, changes)
	return changed
}

// number is zero for a setting that is absent.
func (t tuning) number(name string) int {
	n, _ := strconv.Atoi(t[name])
	return n
}

func (t tuning) milliseconds(name string) time.Duration {
	return time.Duration(t.number(name)) * time.Millisecond
}
