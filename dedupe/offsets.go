package dedupe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MoveOffsets makes cfg.Group go on, in every partition of cfg.Topics, from the
// first record stamped at or after from. The zero time is the start of each
// log, and a time after its last record is its end. Running members follow
// within seconds. The SQL function inbox.move_offset moves one partition to an
// exact offset.
//
// It is for groups of [Consume]. Moving back applies no record twice whose key
// is still within the window; records known by offset alone are applied again.
func MoveOffsets(ctx context.Context, pool *pgxpool.Pool, cfg Config, from time.Time) error {
	cfg, err := cfg.resolved()
	if err != nil {
		return err
	}
	offsets, err := offsetsAt(ctx, cfg, from)
	if err != nil {
		return fmt.Errorf("dedupe: list the offsets of %v: %w", cfg.Topics, err)
	}
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		var moves pgx.Batch
		for topic, partitions := range offsets {
			// A recreated topic can have fewer partitions than the old one.
			moves.Queue(`DELETE FROM inbox.offsets WHERE consumer_group = $1 AND topic = $2 AND partition >= $3`,
				cfg.Group, topic, len(partitions))
			for partition, at := range partitions {
				moves.Queue(`SELECT inbox.move_offset($1, $2, $3, $4)`, cfg.Group, topic, partition, at.Offset)
			}
		}
		return tx.SendBatch(ctx, &moves).Close()
	})
	if err != nil {
		return fmt.Errorf("dedupe: move offsets: %w", explainSetUp(err))
	}
	return nil
}

func offsetsAt(ctx context.Context, cfg Config, from time.Time) (kadm.ListedOffsets, error) {
	client, err := kgo.NewClient(append(slices.Clone(cfg.KafkaOptions), kgo.SeedBrokers(cfg.Brokers...))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var offsets kadm.ListedOffsets
	if admin := kadm.NewClient(client); from.UnixMilli() <= 0 {
		offsets, err = admin.ListStartOffsets(ctx, cfg.Topics...)
	} else {
		offsets, err = admin.ListOffsetsAfterMilli(ctx, from.UnixMilli(), cfg.Topics...)
	}
	return offsets, errors.Join(err, offsets.Error())
}
