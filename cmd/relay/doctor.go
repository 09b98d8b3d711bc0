package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
	"github.com/outboxrelay/outbox-relay/internal/doctor"
	"github.com/outboxrelay/outbox-relay/internal/engine"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

func init() {
	register(&cli.Command{
		Name:  "doctor",
		Usage: "Check the set-up in Postgres and Kafka, and name a remedy for each finding",
		Description: "Run it with the relay's own settings and credentials, since those are what it checks. It is safe beside\n" +
			"a running relay. The exit status is 1 if it finds a fault; warnings alone leave it 0.",
		Flags: kafkaFlags(
			&cli.StringFlag{Name: "relay-role", Usage: "the relay's Postgres `ROLE`", DefaultText: "the connected one", Config: cli.StringConfig{TrimSpace: true}},
			&cli.StringSliceFlag{Name: "topic", Usage: "also check this `TOPIC`, besides those of recent and unpublished events"},
			&cli.DurationFlag{Name: "wait", Value: 10 * time.Second, Validator: atLeastASecond,
				Usage: "wait this long for an answer, or for an open Kafka transaction to end"},
			&cli.BoolFlag{Name: "at-least-once", Usage: "the relay uses no Kafka transactions", Sources: env("at-least-once")},
			textFlag("transaction-timeout", "the relay's transaction timeout, as a `DURATION` (default: "+engine.DefaultTransactionTimeout.String()+")"),
		),
		Action: survey(runDoctor),
	})
}

func runDoctor(ctx context.Context, cmd *cli.Command, db connect.Database) (err error) {
	var bars phases
	config := doctor.Config{Name: cmd.String("name"), AtLeastOnce: cmd.Bool("at-least-once"),
		RelayRole: cmd.String("relay-role"), Wait: cmd.Duration("wait"), Progress: bars.update}
	timeout, err := durationSetting(cmd, "transaction-timeout")
	if err != nil {
		return err
	}
	config.TransactionTimeout = cmp.Or(timeout, engine.DefaultTransactionTimeout)
	if config.Topics, err = chosenTopics(cmd); err != nil {
		return err
	}
	if cmd.String("brokers") != "" {
		if _, config.KafkaOptions, err = kafkaOptions(cmd); err != nil {
			return err
		}
	}
	pool, err := db.Open(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	findings, err := doctor.Run(ctx, pool, config)
	bars.done()
	if err != nil {
		return err
	}

	faulty := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fault })
	value := struct {
		Database string           `json:"database"`
		OK       bool             `json:"ok"`
		Findings []doctor.Finding `json:"findings"`
	}{db.Name, !faulty, findings}
	return verdict(report(cmd, value, func(p *terminal.Printer) {
		levels := map[doctor.Level]int64{}
		for _, f := range findings {
			levels[f.Level]++
			p.Row(f.Level, f.Check, f.Message)
			if f.Remedy != "" {
				p.Row("", "", "-> "+f.Remedy)
			}
		}
		p.Linef("%s: %s, %s.", db.Name, counted(levels[doctor.Fault], "fault"), counted(levels[doctor.Warning], "warning"))
	}), faulty)
}
