package servers

import (
	"context"
	"fmt"
)

// BaseBackup copies the running cluster into a stopped one with its own port.
// Started as it is, the copy is a clone. The args are added to pg_basebackup's.
func (pg *Postgres) BaseBackup(ctx context.Context, args ...string) (*Postgres, error) {
	backup, err := newPostgres(pg.bin)
	if err != nil {
		return nil, err
	}
	args = append([]string{"--pgdata", backup.DataDir(), "--checkpoint=fast", "--no-sync"}, args...)
	if _, err := pg.Tool(ctx, "pg_basebackup", args...); err != nil {
		return backup.orClose(err)
	}
	return backup.orClose(backup.Configure(map[string]string{"port": backup.Port(), "synchronous_standby_names": ""}))
}

// StartStandby starts a hot standby and waits until it streams. With synchronous
// set, the primary's commits wait for it from then on.
func (pg *Postgres) StartStandby(ctx context.Context, synchronous bool) (*Postgres, error) {
	// A slot would keep the WAL too, but would outlive the standby.
	if err := pg.reconfigure(ctx, "wal_keep_size", "1GB"); err != nil {
		return nil, err
	}
	standby, err := pg.BaseBackup(ctx, "--write-recovery-conf")
	if err != nil {
		return nil, err
	}
	name, state := "standby"+standby.Port(), "async"
	if err := standby.Configure(map[string]string{"cluster_name": name, "wal_retrieve_retry_interval": "200ms"}); err != nil {
		return standby.orClose(err)
	}
	if err := standby.Start(ctx); err != nil {
		return standby.orClose(err)
	}
	if synchronous {
		state = "sync"
		if err := pg.reconfigure(ctx, "synchronous_standby_names", name); err != nil {
			return standby.orClose(err)
		}
	}
	streaming := fmt.Sprintf(`DO $$ BEGIN ASSERT EXISTS (SELECT FROM pg_stat_replication
		WHERE application_name = '%s' AND state = 'streaming' AND sync_state = '%s'), 'not streaming'; END $$`, name, state)
	err = standby.await(ctx, func(ctx context.Context) error { return pg.exec(ctx, streaming) })
	return standby.orClose(standby.explain("start a standby", err))
}

// Promote makes a standby a primary, and waits until it takes writes.
func (pg *Postgres) Promote(ctx context.Context) error {
	return pg.explain("promote", pg.exec(ctx, `DO $$ BEGIN ASSERT pg_promote(true, 120), 'timed out'; END $$`))
}

func (pg *Postgres) reconfigure(ctx context.Context, name, value string) error {
	if err := pg.Configure(map[string]string{name: value}); err != nil {
		return err
	}
	return pg.exec(ctx, "SELECT pg_reload_conf()")
}
