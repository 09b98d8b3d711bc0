package dedupe

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestListsWorkAsPeopleTypeThem(t *testing.T) {
	cfg, err := Config{Brokers: []string{" a:1, b:2,\n"}, Group: "g", Topics: []string{"x,y ", "x", ""}}.resolved()
	require.NoError(t, err)
	require.Equal(t, []string{"a:1", "b:2"}, cfg.Brokers)
	require.Equal(t, []string{"x", "y"}, cfg.Topics)
}

func TestABadConfigIsRefusedByName(t *testing.T) {
	for says, spoil := range map[string]func(*Config){
		"Config.Brokers is empty":   func(c *Config) { c.Brokers = []string{" , "} },
		"Config.Topics is empty":    func(c *Config) { c.Topics = nil },
		`Config.Topics holds "a b"`: func(c *Config) { c.Topics = []string{"a b"} },
		"Config.Group is empty":     func(c *Config) { c.Group = "" },
		"white space":               func(c *Config) { c.Group = "g\n" },
		"not valid text":            func(c *Config) { c.Group = "a\x00b" },
		"longer than 255":           func(c *Config) { c.Group = strings.Repeat("g", 256) },
		"Config.InstanceID":         func(c *Config) { c.InstanceID = "pod 1" },
		"Config.Window is 7ns":      func(c *Config) { c.Window = 7 },
		"Config.BatchSize":          func(c *Config) { c.BatchSize = -1 },
		"Config.Timeout is 30ns":    func(c *Config) { c.Timeout = 30 },
		"Config.MaxBackoff":         func(c *Config) { c.MaxBackoff = -time.Second },
	} {
		cfg := Config{Brokers: []string{"a:1"}, Group: "g", Topics: []string{"t"}}
		spoil(&cfg)
		require.ErrorContains(t, Consume(t.Context(), nil, cfg, nil), says)
		require.ErrorContains(t, Transform(t.Context(), cfg, nil), says)
	}
}
