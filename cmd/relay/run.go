package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/internal/daemon"
	"github.com/outboxrelay/outbox-relay/internal/engine"
	"github.com/outboxrelay/outbox-relay/internal/web"
	"github.com/outboxrelay/outbox-relay/relay"
)

const (
	defaultListen = "127.0.0.1:9718"
	// Against Go's 100, this trades a little CPU for less memory in a
	// drain. A memory limit would instead thrash once large events outgrew it.
	gcPercent = 30
	// gcBallast is never touched, so it takes no memory. Without it, the small heap
	// of a relay that has caught up is collected so often that the latency shows it.
	gcBallast = 12 << 20
)

func init() {
	register(&cli.Command{
		Name:  "run",
		Usage: "Publish events until stopped",
		Description: "Publishes each database's outbox to Kafka, or stands by while another relay does. It rides out\n" +
			"outages, and stops cleanly on SIGTERM. With one database, a fault that needs a person ends it;\n" +
			"with several, that database is retried while the others go on.",
		Flags: kafkaFlags(
			textFlag("listen", "the `ADDRESS` of /, /metrics, /healthz and /readyz, or \"off\" (default: "+defaultListen+", or a free port if that is taken)"),
			textFlag("retention", "the `DURATION` for which published events stay for replay (default: 1h)"),
			textFlag("transaction-timeout", "the `DURATION` after which Kafka aborts a dead relay's transaction (default: "+engine.DefaultTransactionTimeout.String()+")"),
			&cli.Int64Flag{Name: "max-parked-events", Sources: env("max-parked-events"), HideDefault: true, Config: cli.IntegerConfig{Base: 10},
				Usage: "stop advancing when this `NUMBER` of events is parked (default: 1000000)"},
			&cli.BoolFlag{Name: "at-least-once", Sources: env("at-least-once"),
				Usage: "publish without Kafka transactions, for brokers that lack them; events may repeat"},
			textFlag("instance", "this daemon's `NAME` in sharing several databases out (default: its host name and address)"),
		),
		Action: run,
	})
}

func run(ctx context.Context, cmd *cli.Command) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
		defer runtime.KeepAlive(make([]byte, gcBallast))
	}
	all, err := databases(cmd)
	if err != nil {
		return err
	}
	config, err := relayConfig(cmd)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, cmd.String("listen"))
	if err != nil {
		return err
	}
	d, err := daemon.New(ctx, all, cmp.Or(cmd.String("instance"), defaultInstance(listener)), config)
	if err != nil {
		return usageError{err}
	}
	group, ctx := errgroup.WithContext(ctx)
	if listener != nil {
		config.Logger.Info("listening", "address", listener.Addr().String(), "version", buildVersion())
		group.Go(func() error { return web.Serve(ctx, listener, d, buildVersion()) })
	}
	group.Go(func() error { return d.Run(ctx) })
	return group.Wait()
}

func relayConfig(cmd *cli.Command) (config relay.Config, err error) {
	config = relay.Config{Name: cmd.String("name"), AtLeastOnce: cmd.Bool("at-least-once"), MaxParkedEvents: cmd.Int64("max-parked-events")}
	var problems [4]error
	config.Brokers, config.KafkaOptions, problems[0] = kafkaOptions(cmd)
	config.Logger, problems[1] = newLogger(cmd)
	config.Retention, problems[2] = durationSetting(cmd, "retention")
	config.TransactionTimeout, problems[3] = durationSetting(cmd, "transaction-timeout")
	return config, errors.Join(problems[:]...)
}

// durationSetting reads a Go duration, or a bare number of seconds. It returns zero if the flag is unset.
func durationSetting(cmd *cli.Command, name string) (time.Duration, error) {
	text := strings.ToLower(strings.ReplaceAll(cmd.String(name), " ", ""))
	if text == "" {
		return 0, nil
	}
	if strings.HasSuffix(cmd.String(name), "M") {
		return 0, usagef("--%s %q could be minutes or months; write m for minutes, or use hours", name, cmd.String(name))
	}
	if strings.Trim(text, "0123456789") == "" {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return 0, usagef("--%s must be a positive duration such as 90s, 15m or 48h, not %q", name, cmd.String(name))
	}
	return duration, nil
}

// listen returns nil if the address is "off".
func listen(ctx context.Context, address string) (net.Listener, error) {
	var config net.ListenConfig
	switch {
	case strings.EqualFold(address, "off"):
		return nil, nil
	case address == "":
		// A second daemon on this host must start too, as a standby.
		if listener, err := config.Listen(ctx, "tcp", defaultListen); !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
		address = "127.0.0.1:0"
	case strings.Trim(address, "0123456789") == "":
		address = "127.0.0.1:" + address
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, usagef("--listen must be host:port, a port up to %d, or off, not %q", math.MaxUint16, address)
	}
	listener, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with RELAY_LISTEN", err)
	}
	return listener, nil
}

// defaultInstance differs between the daemons of one host, and survives a restart if their addresses do.
func defaultInstance(listener net.Listener) string {
	host, _ := os.Hostname() // without it, the rest still tells daemons apart
	if listener == nil {
		return fmt.Sprintf("%s/%d", host, os.Getpid())
	}
	return host + "/" + listener.Addr().String()
}
