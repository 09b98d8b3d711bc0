package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/internal/enlist"
	"github.com/outboxrelay/outbox-relay/internal/nap"
)

// bare stands for the two limits. In a drain it is the bare pipe: an unordered scan
// straight into Kafka transactions, with no cursor. Under live load it is the bare
// transaction: a transactional producer with no database.
var bare = &side{
	name: bareName,
	store: &store{
		install: script("CREATE TABLE events (id uuid, created_at timestamptz, topic text, key text, payload bytea)"),
		insert:  "INSERT INTO events SELECT gen_random_uuid(), now(), {topic}, {key}, {payload}",
		binary:  true,
	},
	start: onCopy(startChild(bareName)),
}

const (
	idHeader   = "idempotency-key"
	timeHeader = "outbox-created-at"
	timeLayout = "2006-01-02T15:04:05.000000Z"

	pipeRecords = 20_000
	pipeBytes   = 16 << 20
	largestRow  = 1 << 20
)

var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// batch is the records of one Kafka transaction, in memory that is used again.
type batch struct {
	records []kgo.Record
	headers []kgo.RecordHeader
	bytes   []byte
}

func newBatch() *batch {
	return &batch{make([]kgo.Record, 0, pipeRecords), make([]kgo.RecordHeader, 0, 2*pipeRecords), make([]byte, 0, pipeBytes)}
}

func (b *batch) reset() { b.records, b.headers, b.bytes = b.records[:0], b.headers[:0], b.bytes[:0] }

func (b *batch) full() bool {
	return len(b.records) == pipeRecords || len(b.bytes) > pipeBytes-largestRow
}

func (b *batch) add(topic string, id []byte, created time.Time, key, payload []byte) {
	keep := func(grown []byte) []byte {
		added := grown[len(b.bytes):]
		b.bytes = grown
		return added
	}
	b.headers = append(b.headers,
		kgo.RecordHeader{Key: idHeader, Value: keep(appendUUID(b.bytes, id))},
		kgo.RecordHeader{Key: timeHeader, Value: keep(created.AppendFormat(b.bytes, timeLayout))})
	key = keep(append(b.bytes, key...))
	payload = keep(append(b.bytes, payload...))
	b.records = append(b.records, kgo.Record{Topic: topic, Key: key, Value: payload, Headers: b.headers[len(b.headers)-2:]})
}

// addEvent adds event n, as if it had just been written.
func (b *batch) addEvent(topic string, p *payloads, n int) {
	var id [16]byte
	rand.Read(id[:])
	key, payload := p.event(n)
	b.add(topic, id[:], time.Now().UTC(), []byte(key), payload)
}

func appendUUID(text, id []byte) []byte {
	for _, group := range [...][]byte{id[:4], id[4:6], id[6:8], id[8:10]} {
		text = append(hex.AppendEncode(text, group), '-')
	}
	return hex.AppendEncode(text, id[10:])
}

type producer struct {
	*kgo.Client
	roster *enlist.Roster
}

func newProducer(ctx context.Context, seeds []string, opts ...kgo.Opt) (*producer, error) {
	roster := new(enlist.Roster)
	if len(seeds) > 1 { // as in the relay; on one broker it would only cost the limit time
		opts = append(append(opts, kgo.MaxBufferedRecords(1<<20)), roster.Options()...)
	}
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(seeds...), kgo.TransactionalID(uniqueName()),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.ConcurrentTransactionsBackoff(time.Millisecond), kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(tries) * 2 * time.Millisecond }))...)
	if err != nil {
		return nil, err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return &producer{client, roster}, nil
}

// commit sends the batch as one transaction, and empties it.
func (b *batch) commit(ctx context.Context, client *producer) error {
	client.roster.Reset()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	var failed error // promises run one at a time
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			failed = err
		}
	}
	now := time.Now()
	for i := range b.records {
		b.records[i].Timestamp = now
		client.Produce(ctx, &b.records[i], promise)
	}
	client.roster.Submit(ctx, client.Client)
	if err := client.Flush(ctx); err != nil {
		return err
	}
	if failed != nil {
		return failed
	}
	b.reset()
	return client.EndTransaction(ctx, kgo.TryCommit)
}

// runPipe scans while several producers commit, so that none of Kafka's waits idles the machine.
func runPipe(ctx context.Context, task childTask) error {
	config, err := pgconn.ParseConfig(task.DatabaseURL)
	if err != nil {
		return err
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend { // as in the relay
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 64<<10), w)
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	producers := task.Tuning.number("producers")
	empty, full := make(chan *batch, producers+1), make(chan *batch)
	empty <- newBatch()
	group, groupCtx := errgroup.WithContext(ctx)
	for range producers {
		client, err := newProducer(ctx, task.Brokers)
		if err != nil {
			return err
		}
		empty <- newBatch()
		group.Go(func() error {
			for b := range full {
				if err := b.commit(groupCtx, client); err != nil {
					return err
				}
				empty <- b
			}
			return nil
		})
	}
	fmt.Println(childReady)
	group.Go(func() error {
		defer close(full)
		return scan(groupCtx, conn, empty, full)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	<-ctx.Done() // the benchmark still has to read the CPU of this process and its backend
	return nil
}

func scan(ctx context.Context, conn *pgconn.PgConn, empty <-chan *batch, full chan<- *batch) error {
	rows := conn.ExecParams(ctx, "SELECT id, created_at, topic, key, payload FROM events", nil, nil, nil, []int16{1})
	b, topic := <-empty, ""
	for more := true; more; {
		if more = rows.NextRow(); more {
			row := rows.Values()
			if topic != string(row[2]) {
				topic = string(row[2])
			}
			b.add(topic, row[0], postgresEpoch.Add(time.Duration(binary.BigEndian.Uint64(row[1]))*time.Microsecond), row[3], row[4])
		}
		if b.full() || !more && len(b.records) > 0 {
			select {
			case full <- b:
				b = <-empty // there is one more batch than there are producers
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	_, err := rows.Close()
	return err
}

// runBareTransactions commits all the events that wait, again and again. A pause
// after each commit lets the next transaction miss the broker's 20 ms back-off.
func runBareTransactions(ctx context.Context, j job, topic string, events <-chan int) error {
	client, err := newProducer(ctx, j.site.sideSeeds, kgo.ManualFlushing())
	if err != nil {
		return err
	}
	defer client.Close()
	b, p := newBatch(), payloadsOf(smallEvents.size)
	for {
		select {
		case n := <-events:
			b.addEvent(topic, p, n)
		case <-ctx.Done():
			return nil
		}
		for len(events) > 0 && !b.full() {
			b.addEvent(topic, p, <-events)
		}
		if err := b.commit(ctx, client); err != nil {
			return err
		}
		nap.For(time.Duration(j.tuning.number("pause.us")) * time.Microsecond)
	}
}
