package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const enqueueCall = "SELECT outbox.enqueue({topic}, {key}, {payload})"

var (
	relay = &side{name: relayName, start: onCopy(startRelay), store: &store{
		install: migrateOutbox, insert: enqueueCall, binary: true,
		bulk: "SELECT outbox.enqueue_many($1::text, $2::text[], $3::bytea[])",
	}}
	relayRowByRow = &side{name: relayName, start: relay.start, store: &store{install: migrateOutbox, insert: enqueueCall, binary: true}}
)

// leadingMessage is logged once the relay has recovered, before it publishes.
const leadingMessage = "leading"

// relayCommand gives the binary its two required settings and a free port, and nothing else.
func relayCommand(db *database, at *site, args ...string) *exec.Cmd {
	cmd := exec.Command(db.lab.relayBin, args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RELAY_") }),
		"RELAY_DATABASE_URL="+db.urlFrom(at), "RELAY_BROKERS="+strings.Join(at.sideSeeds, ","), "RELAY_LISTEN=127.0.0.1:0")
	return cmd
}

func migrateOutbox(_ context.Context, db *database) error {
	if out, err := relayCommand(db, db.lab.home, "migrate").CombinedOutput(); err != nil {
		return fmt.Errorf("relay migrate: %w\n%s", err, out)
	}
	return nil
}

func (l *lab) spawnRelay(db *database, at *site) (*process, error) {
	return l.spawn(relayCommand(db, at, append([]string{"run"}, l.relayArgs...)...))
}

// checkpointTopic is that of a relay on its default name.
func checkpointTopic(db *database) string { return "outbox-relay." + db.name }

func startRelay(ctx context.Context, j job) (*publisher, error) {
	running, err := j.lab.spawnRelay(j.db, j.site)
	if err != nil {
		return nil, err
	}
	stop := func() {
		running.stop()
		j.site.deleteTopics(ctx, checkpointTopic(j.db))
	}
	if err := running.awaitOutput(ctx, "leading"); err != nil {
		stop()
		return nil, err
	}
	return &publisher{running.Pid(), j.db, running.failure, stop}, nil
}
