package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

// version is set by the linker in a release build.
var version string

func init() {
	register(&cli.Command{Name: "version", Usage: "Print the version", Action: printVersion})
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

func printVersion(_ context.Context, cmd *cli.Command) error {
	build := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	return report(cmd, build, func(p *terminal.Printer) {
		p.Linef("relay %s (%s, %s)", build.Version, build.Go, build.Platform)
	})
}
