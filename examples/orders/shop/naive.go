package shop

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

// PayNaively is Pay without an outbox: commit, then send. Do not copy it. A
// crash between the two takes the money and tells nobody.
func (o Orders) PayNaively(ctx context.Context, pool *pgxpool.Pool, kafka *kgo.Client, order int) error {
	var paid *Event
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
		if paid, err = markPaid(ctx, tx, order); paid == nil {
			return err
		}
		return charge(ctx, tx, *paid)
	})
	if err != nil || paid == nil {
		return err
	}
	var records []*kgo.Record
	for _, m := range o.announce(*paid) {
		records = append(records, &kgo.Record{Topic: m.Topic, Key: m.Key, Value: m.Value})
	}
	return kafka.ProduceSync(ctx, records...).FirstErr()
}
