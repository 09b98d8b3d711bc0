package main

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/connect"
)

// kafkaFlags returns own, followed by the flags of every command that talks to Kafka.
func kafkaFlags(own ...cli.Flag) []cli.Flag {
	const security = "Kafka security"
	flags := append(own,
		textFlag("brokers", "the Kafka seed brokers, as a comma-separated `LIST` of host:port"),
		textFlag("name", "the `NAME` in the transactional id and the checkpoint topic (default: the database's name)"),
		&cli.BoolFlag{Name: "tls", Category: security, Sources: env("tls"),
			Usage: "connect to Kafka with TLS; every other TLS setting implies it"},
		&cli.BoolFlag{Name: "tls-skip-verify", Category: security, Sources: env("tls-skip-verify"),
			Usage: "accept any broker certificate, which lets anyone on the path read and alter events"},
	)
	for _, flag := range []*cli.StringFlag{
		textFlag("tls-ca", "the `PEM` certificates to trust instead of the system's"),
		fileFlag("tls-ca-file", "a `FILE` that holds them"),
		textFlag("tls-cert", "the client's `PEM` certificate chain"),
		fileFlag("tls-cert-file", "a `FILE` that holds it"),
		textFlag("tls-key", "the client's `PEM` private key"),
		fileFlag("tls-key-file", "a `FILE` that holds it"),
		textFlag("tls-server-name", "the `HOST` that broker certificates must name (default: each broker's own)"),
		textFlag("sasl-mechanism", "the `MECHANISM`: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS-MSK-IAM"),
		textFlag("sasl-username", "the `USER` for PLAIN and SCRAM, or the client id for OAUTHBEARER"),
		fileFlag("sasl-username-file", "a `FILE` that holds it"),
		textFlag("sasl-password", "the `PASSWORD` for PLAIN and SCRAM, or the client secret for OAUTHBEARER"),
		fileFlag("sasl-password-file", "a `FILE` that holds it"),
		textFlag("sasl-oauth-token-url", "the `URL` that grants tokens for client credentials"),
		textFlag("sasl-oauth-scopes", "the `LIST` of scopes to ask for"),
		textFlag("sasl-oauth-extensions", "SASL extensions, as a `LIST` of name=value"),
		textFlag("sasl-aws-region", "the MSK cluster's `REGION` (default: AWS_REGION)"),
	} {
		flag.Category = security
		flags = append(flags, flag)
	}
	return flags
}

// kafkaOptions returns the seed brokers, and client options for those seeds, TLS and SASL.
func kafkaOptions(cmd *cli.Command) (brokers []string, options []kgo.Opt, err error) {
	brokers, options, err = connect.Kafka{
		Brokers: cmd.String("brokers"),
		TLS: connect.TLS{
			Enabled:    cmd.Bool("tls"),
			SkipVerify: cmd.Bool("tls-skip-verify"),
			ServerName: cmd.String("tls-server-name"),
			CA:         secret(cmd, "tls-ca"),
			Cert:       secret(cmd, "tls-cert"),
			Key:        secret(cmd, "tls-key"),
		},
		SASL: connect.SASL{
			Mechanism:  cmd.String("sasl-mechanism"),
			Username:   secret(cmd, "sasl-username"),
			Password:   secret(cmd, "sasl-password"),
			TokenURL:   cmd.String("sasl-oauth-token-url"),
			Scopes:     cmd.String("sasl-oauth-scopes"),
			Extensions: cmd.String("sasl-oauth-extensions"),
			AWSRegion:  cmd.String("sasl-aws-region"),
		},
	}.Options()
	if err != nil {
		return nil, nil, usageError{err}
	}
	return brokers, options, nil
}
