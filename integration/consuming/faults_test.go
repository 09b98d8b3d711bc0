package consuming_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/dedupe"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// shortSession is the least that a default broker allows.
var shortSession = kgo.SessionTimeout(6 * time.Second)

// TestMain makes this binary a member when a test spawns it.
func TestMain(m *testing.M) {
	if os.Getenv("MEMBER_GROUP") == "" {
		os.Exit(m.Run())
	}
	cfg := dedupe.Config{
		Brokers: []string{os.Getenv("MEMBER_BROKERS")}, Group: os.Getenv("MEMBER_GROUP"), Topics: []string{os.Getenv("MEMBER_TOPIC")},
		InstanceID: os.Getenv("MEMBER_INSTANCE"), KafkaOptions: []kgo.Opt{shortSession}, MaxBackoff: 300 * time.Millisecond,
		Timeout: time.Hour, // Leaves the takeover alone to end a frozen member's transaction.
		Hooks:   dedupe.Hooks{OnCommit: func(c dedupe.Commit) { fmt.Printf("committed %d\n", c.Handled) }},
	}
	if outputs := os.Getenv("MEMBER_OUTPUTS"); outputs != "" {
		log.Fatal(dedupe.Transform(context.Background(), cfg, copyTo(strings.Split(outputs, ",")...)))
	}
	pool, err := pgxpool.New(context.Background(), os.Getenv("MEMBER_DATABASE"))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(dedupe.Consume(context.Background(), pool, cfg, applyAtGate))
}

// applyAtGate stops, with its row lock and its effect, while a test holds advisory
// lock 1. The answer that it then gets is too large for a frozen client's socket.
func applyAtGate(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	if err := applyAndCount(ctx, tx, rec); err != nil {
		return err
	}
	var open bool
	if err := tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock_shared(1)`).Scan(&open); err != nil || open {
		return err
	}
	_, err := tx.Exec(ctx, `SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock_shared(1); SELECT repeat('x', 1000) FROM generate_series(1, 50000)`)
	return err
}

func applyAndCount(ctx context.Context, tx pgx.Tx, rec *kgo.Record) error {
	if _, err := tx.Exec(ctx, `INSERT INTO counts VALUES ($1, 1) ON CONFLICT (part) DO UPDATE SET n = counts.n + 1`, rec.Partition); err != nil {
		return err
	}
	return apply(ctx, tx, rec)
}

// child is a program that a test runs.
type child struct {
	*servers.Process
	t      *testing.T
	mu     sync.Mutex
	output bytes.Buffer
}

func startChild(t *testing.T, cmd *exec.Cmd) *child {
	c := &child{t: t}
	cmd.Stdout, cmd.Stderr = c, c
	var err error
	c.Process, err = servers.Spawn(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		c.Kill()
		if output := c.String(); t.Failed() {
			t.Log(output[max(0, len(output)-4000):])
		}
	})
	return c
}

func (c *child) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

func (c *child) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

// awaitCommit waits until a spawned member has committed once more.
func (c *child) awaitCommit() {
	c.t.Helper()
	const text = "committed "
	before := strings.Count(c.String(), text)
	rig.Eventually(c.t, "the child to commit", func() bool { return strings.Count(c.String(), text) > before })
}

func (b *bed) spawn(env ...string) *child {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "MEMBER_BROKERS="+strings.Join(b.cfg.Brokers, ","), "MEMBER_GROUP="+b.cfg.Group, "MEMBER_TOPIC="+b.topic)
	if b.db != nil {
		cmd.Env = append(cmd.Env, "MEMBER_DATABASE="+b.pool.Config().ConnString())
	}
	cmd.Env = append(cmd.Env, env...)
	return startChild(b.t, cmd)
}

// load sends records until stop, which returns how many. Half have no key, so
// that only the offsets keep them from repeating.
func (b *bed) load() (stop func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	var sending sync.WaitGroup
	var sent int
	var err error
	sending.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil && err == nil; <-tick {
			records := b.records(sent, sent+24)
			keyless(records[:12])
			err = b.producer.ProduceSync(context.Background(), records...).FirstErr()
			sent += len(records)
		}
	})
	stop = func() int {
		cancel()
		sending.Wait()
		require.NoError(b.t, err)
		return sent
	}
	b.t.Cleanup(func() { stop() })
	return stop
}

func (b *bed) sessions(condition string) int {
	return b.db.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND ` + condition)
}

// closeGate returns once a spawned member waits in the middle of a transaction.
func (b *bed) closeGate() (open func()) {
	gate := b.db.Begin()
	_, err := gate.Exec(b.t.Context(), `SELECT pg_advisory_xact_lock(1)`)
	require.NoError(b.t, err)
	rig.Eventually(b.t, "a member at the gate", func() bool { return b.sessions(`wait_event = 'advisory'`) > 0 })
	return func() { require.NoError(b.t, gate.Rollback(b.t.Context())) }
}

func newCountingBed(t *testing.T) *bed {
	b := newBed(t, 4)
	b.db.Exec(`CREATE TABLE counts (part integer PRIMARY KEY, n integer NOT NULL)`)
	b.cfg.KafkaOptions = []kgo.Opt{shortSession}
	role := b.db.NewRole() // Ending a predecessor's session must need no superuser.
	b.db.Exec(`SELECT inbox.grant_access('` + role + `'); GRANT ALL ON counts, effects TO ` + role)
	b.usePool(b.db.As(role), func(*pgxpool.Config) {})
	return b
}

func TestKillsAndRebalancesUnderLoad(t *testing.T) {
	b := newCountingBed(t)
	stopLoad := b.load()
	victim := b.spawn("MEMBER_INSTANCE=victim")
	for round := range 4 {
		victim.awaitCommit()
		open := func() {}
		if round%2 == 0 {
			open = b.closeGate()
		}
		victim.Kill()
		open()
		victim = b.spawn("MEMBER_INSTANCE=victim")
	}
	for range 2 {
		guest := b.consume(applyAndCount)
		rig.Eventually(t, "the guest to get work", func() bool { return guest.counts().Handled > 0 })
		guest.stop()
	}
	b.requireOnce(stopLoad())
	b.awaitNoLag()
}

func TestAFrozenMemberIsFencedAndItsLocksAreTaken(t *testing.T) {
	b := newCountingBed(t)
	stopLoad := b.load()
	frozen := b.spawn()
	frozen.awaitCommit()
	open := b.closeGate()
	frozen.Freeze()
	open()
	const stuck = `wait_event = 'ClientWrite' AND backend_xid IS NOT NULL`
	rig.Eventually(t, "a backend stuck in mid-result", func() bool { return b.sessions(stuck) > 0 })

	heir := b.consume(applyAndCount)
	sent := b.ends()
	rig.Eventually(t, "the heir to pass the frozen batches", func() bool {
		for partition, end := range sent {
			if int64(b.db.Int(`SELECT count(*) FROM effects WHERE part = $1`, partition)) <= end.Offset {
				return false
			}
		}
		return true
	})
	require.Zero(t, b.sessions(stuck))

	frozen.Thaw()
	heir.stop()
	frozen.awaitCommit()
	b.requireOnce(stopLoad())
}

// The group gave the partition to a member that then stalled before it wrote its
// token, and now writes it over the rightful owner's.
func TestAMemberWhoseTokenIsOverwrittenCommitsNothingUntilItRejoins(t *testing.T) {
	b := newBed(t, 1)
	stopLoad := b.load()
	b.db.Exec(`CREATE FUNCTION token() RETURNS uuid LANGUAGE sql AS 'SELECT owner FROM inbox.offsets';
		ALTER TABLE effects ADD token uuid DEFAULT token()`)
	m := b.consume(apply)
	rig.Eventually(t, "some effects", func() bool { return b.effects() > 0 })
	token := rig.Value[string](b.db, `SELECT owner::text FROM inbox.take_partition($1, $2, 0, NULL, 0)`, b.cfg.Group, b.topic)
	m.awaitFailure("no longer this member's", 1)
	b.requireOnce(stopLoad())
	require.Zero(t, b.db.Int(`SELECT count(*) FROM effects WHERE token = $1`, token))
}

func TestNoOffsetMovesWhileTheDatabaseIsDown(t *testing.T) {
	b := newKafkaBed(t, 3)
	pg := rig.StartPostgres(t, servers.PostgresOptions{Durable: true})
	b.install(rig.DatabaseOn(t, pg.URL("postgres")))
	stopLoad := b.load()
	m := b.consume(apply)
	rig.Eventually(t, "some effects", func() bool { return b.effects() > 0 })

	pg.Kill()
	late := b.consume(apply)
	m.awaitFailure("connect", 6)
	late.awaitFailure("connect", 2)
	inKafka, err := b.kafka.Admin.FetchOffsets(t.Context(), b.cfg.Group)
	require.NoError(t, err)
	m.stop()
	sent := stopLoad()

	require.NoError(t, pg.Start(t.Context()))
	b.db.Pool.Reset()
	for partition, offset := range inKafka[b.topic] {
		require.LessOrEqual(t, offset.At, int64(b.db.Int(`SELECT count(*) FROM effects WHERE part = $1`, partition)))
	}
	b.requireOnce(sent)
}

func TestAMemberRidesOutOutagesOfBothServers(t *testing.T) {
	b := newBed(t, 3)
	postgres := rig.StartProxy(t, b.db.Addr())
	b.usePool(b.db.Via(postgres.Addr()), func(*pgxpool.Config) {})
	kafka := b.kafka.Proxy()
	b.cfg.Brokers = []string{kafka.Addr()}
	stopLoad := b.load()
	m := b.consume(apply)
	progress := func() {
		before := b.effects()
		rig.Eventually(t, "more effects", func() bool { return b.effects() > before+100 })
	}

	progress()
	postgres.Refuse()
	m.awaitFailure("connect", 3)
	postgres.Heal()
	progress()
	accepted := kafka.Accepted()
	kafka.Refuse()
	rig.Eventually(t, "refused connections", func() bool { return kafka.Accepted() > accepted+5 })
	kafka.Heal()
	progress()
	sent := stopLoad()
	b.requireOnce(sent)
	m.awaitCounts(dedupe.Commit{Handled: sent})

	kafka.BlackHole()
	m.stop()
}

// lossyConn breaks at a batch's COMMIT, after sending it or instead.
type lossyConn struct {
	net.Conn
	commits *atomic.Int64
}

func (c lossyConn) Write(p []byte) (int, error) {
	if !bytes.Contains(p, []byte("; COMMIT")) {
		return c.Conn.Write(p)
	}
	switch c.commits.Add(1) % 3 {
	case 0:
		return c.Conn.Write(p)
	case 1: // The reply is lost.
		if _, err := c.Conn.Write(p); err != nil {
			return 0, err
		}
		_, _ = c.Read(make([]byte, 1))
	}
	return 0, io.ErrUnexpectedEOF
}

// Close leaves the server's end open, as a broken network does.
func (c lossyConn) Close() error { return c.SetDeadline(time.Now()) }

func TestALostCommitOrReplyAppliesEachRecordOnce(t *testing.T) {
	b := newBed(t, 1)
	b.cfg.BatchSize, b.cfg.Timeout = 10, time.Hour
	var commits atomic.Int64
	b.usePool(b.db.URL, func(c *pgxpool.Config) {
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return lossyConn{conn, &commits}, err
		}
	})
	b.send(keyless(b.records(0, 60))...)
	m := b.consume(apply)
	b.requireOnce(60)
	m.awaitCounts(dedupe.Commit{Handled: 60})
	require.GreaterOrEqual(t, commits.Load(), int64(9), "both faults must have fired")
}
