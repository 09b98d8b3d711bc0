package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/checker"
)

// consumeCommand makes this program a consumer, so that one can be killed for real.
const consumeCommand = "consume"

// The table has no key on purpose: nothing but dedupe keeps an effect from repeating.
const createEffects = "CREATE TABLE effects (transaction bigint NOT NULL, index integer NOT NULL)"

const countEffects = `
	SELECT coalesce(sum(applied), 0),
	       coalesce(sum(greatest(coalesce(events, 0) - coalesce(different, 0), 0)), 0),
	       coalesce(sum(applied - least(different, coalesce(events, 0))), 0)
	FROM workload.ledger FULL JOIN (
		SELECT transaction AS id, count(*) AS applied, count(DISTINCT index) AS different FROM effects GROUP BY 1
	) AS by_transaction USING (id)`

func consume(ctx context.Context, args []string) error {
	if len(args) != 3 {
		return errors.New("usage: chaos consume NAME DATABASE_URL BROKERS")
	}
	pool, err := pgxpool.New(ctx, args[1])
	if err != nil {
		return err
	}
	config := dedupe.Config{Brokers: args[2:], Group: "chaos", Topics: topics, InstanceID: args[0], MaxBackoff: time.Second}
	return dedupe.Consume(ctx, pool, config, func(ctx context.Context, tx pgx.Tx, record *kgo.Record) error {
		var event checker.Event
		if err := json.Unmarshal(record.Value, &event); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO effects VALUES ($1, $2)", event.Transaction, event.Index)
		return err
	})
}
