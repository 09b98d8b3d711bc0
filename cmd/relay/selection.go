package main

import (
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outboxrelay/outbox-relay/internal/admin"
)

func topicFlag(name, usage string, required bool) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Usage: usage, Required: required, OnlyOnce: true, Config: cli.StringConfig{TrimSpace: true},
		Validator: func(topic string) error {
			if topic == "" {
				return errors.New("the topic is empty")
			}
			return nil
		}}
}

func keyFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "key", Usage: "the record `KEY`, as text; that is how integer and uuid keys are stored", OnlyOnce: true},
		&cli.StringFlag{Name: "key-base64", Usage: "a binary record key, in `BASE64`", OnlyOnce: true},
	}
}

// chosenKey reads keyFlags. It returns nil if neither is set.
func chosenKey(cmd *cli.Command) ([]byte, error) {
	switch {
	case cmd.IsSet("key") && cmd.IsSet("key-base64"):
		return nil, usagef("give --key or --key-base64, not both")
	case cmd.IsSet("key"):
		return []byte(cmd.String("key")), nil
	case cmd.IsSet("key-base64"):
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(cmd.String("key-base64")))
		if err != nil {
			return nil, usagef("--key-base64: %w", err)
		}
		return key, nil
	}
	return nil, nil
}

// decimal keeps a leading zero from meaning octal.
var decimal = cli.IntegerConfig{Base: 10}

// filterFlags choose among the retained events.
func filterFlags() []cli.Flag {
	positive := func(id int64) error {
		if id < 1 {
			return errors.New("ids start at 1")
		}
		return nil
	}
	return append([]cli.Flag{
		&cli.StringFlag{Name: "since", Usage: "events written at or after `TIME`: RFC 3339, or a duration ago such as 15m", OnlyOnce: true},
		&cli.StringFlag{Name: "until", Usage: "events written before `TIME`", OnlyOnce: true},
		&cli.Int64Flag{Name: "from-id", Usage: "events from this `ID` on", HideDefault: true, OnlyOnce: true, Validator: positive, Config: decimal},
		&cli.Int64Flag{Name: "to-id", Usage: "events up to and with this `ID`", HideDefault: true, OnlyOnce: true, Validator: positive, Config: decimal},
		&cli.StringSliceFlag{Name: "topic", Usage: "events of this `TOPIC`; repeat it, or give a list"},
	}, keyFlags()...)
}

// chosenFilter reads filterFlags. A flag that is set but empty is refused, since it would choose everything.
func chosenFilter(cmd *cli.Command) (filter admin.Filter, err error) {
	filter.FromID, filter.ToID = cmd.Int64("from-id"), cmd.Int64("to-id")
	if filter.ToID != 0 && filter.FromID > filter.ToID {
		return filter, usagef("--from-id is above --to-id")
	}
	if filter.Since, err = chosenTime(cmd, "since"); err != nil {
		return filter, err
	}
	if filter.Until, err = chosenTime(cmd, "until"); err != nil {
		return filter, err
	}
	if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return filter, usagef("--since is not before --until")
	}
	if filter.Topics, err = chosenTopics(cmd); err != nil {
		return filter, err
	}
	filter.Key, err = chosenKey(cmd)
	return filter, err
}

func chosenTopics(cmd *cli.Command) (topics []string, err error) {
	for _, topic := range cmd.StringSlice("topic") {
		if topic = strings.TrimSpace(topic); topic != "" {
			topics = append(topics, topic)
		}
	}
	if topics == nil && cmd.IsSet("topic") {
		return nil, usagef("--topic names no topic")
	}
	return topics, nil
}

func chosenTime(cmd *cli.Command, flag string) (time.Time, error) {
	if !cmd.IsSet(flag) {
		return time.Time{}, nil
	}
	text := strings.TrimSpace(cmd.String(flag))
	if ago, err := time.ParseDuration(strings.ToLower(text)); err == nil {
		return time.Now().Add(-ago.Abs()), nil
	}
	// The second layout is how psql prints a timestamptz.
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07"} {
		if at, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, usagef("--%s must be a time with a zone, such as 2027-01-02T15:04:05Z, or a duration ago, such as 15m; not %q", flag, text)
}
