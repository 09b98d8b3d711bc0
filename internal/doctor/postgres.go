package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outboxrelay/outbox-relay/internal/admin"
	"github.com/outboxrelay/outbox-relay/internal/pgstore"
	sqlfiles "github.com/outboxrelay/outbox-relay/sql"
)

const (
	oldBacklog      = time.Minute
	recentFork      = 24 * time.Hour
	repeatedFencing = 3 // in an hour
)

var (
	serverSQL = sqlfiles.Statement("doctor/server")
	grantsSQL = sqlfiles.Statement("doctor/grants")
	topicsSQL = sqlfiles.Statement("doctor/topics")
)

type server struct {
	Major             int
	Standby           bool
	Role              string
	Fsync             bool
	SynchronousCommit string
	Installed         bool
}

type topicUse struct {
	Topic string
	// Needed is true if unpublished events, or the caller, name it.
	Needed           bool
	HighestPartition int32
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}

const insufficientPrivilege, undefinedObject = "42501", "42704"

func grant(role, access string) string {
	return fmt.Sprintf("As the schema's owner, run SELECT outbox.grant_access('%s', '%s').", strings.ReplaceAll(role, "'", "''"), access)
}

func (d *doctor) checkPostgres(ctx context.Context) (err error) {
	rows, _ := d.pool.Query(ctx, serverSQL) // rows carries the error
	switch d.server, err = pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[server]); {
	case err != nil:
		d.add(Fault, "Check RELAY_DATABASE_URL, the password and the network.", "cannot reach Postgres: %v", err)
	case d.server.Standby:
		d.add(Fault, "Point RELAY_DATABASE_URL at the primary, or list all hosts and add target_session_attrs=read-write.",
			"the server is a standby, from which the relay never reads")
	default:
		d.hasPostgres = true
		d.otherwise("Postgres %d, a primary, as the role %s", d.server.Major, d.server.Role)
	}
	return nil
}

func (d *doctor) checkDurability(context.Context) error {
	if !d.server.Fsync {
		d.add(Warning, "Set fsync = on.", "fsync is off, so a crash of the machine can corrupt the database")
	}
	if d.server.SynchronousCommit == "off" {
		d.add(Warning, "Set synchronous_commit = on for transactions that enqueue.",
			"synchronous_commit is off, so a crash can undo a transaction whose events are already in Kafka")
	}
	d.otherwise("commits are durable")
	return nil
}

func (d *doctor) checkSchema(ctx context.Context) error {
	const migrate = `Run "relay migrate" as the database's owner.`
	if !d.server.Installed {
		d.add(Fault, migrate, "the outbox is not installed")
		return nil
	}
	var version int
	switch err := d.pool.QueryRow(ctx, "SELECT outbox.schema_version()").Scan(&version); {
	case hasCode(err, insufficientPrivilege):
		d.check = "grants"
		d.add(Fault, grant(d.server.Role, "relay"), "the role %s may not use the schema outbox", d.server.Role)
	case err != nil:
		return err
	case version < pgstore.SchemaVersion:
		d.add(Fault, migrate, "the schema has version %d, and this relay needs %d", version, pgstore.SchemaVersion)
	default:
		d.hasSchema = true
		d.otherwise("version %d", version)
	}
	return nil
}

func (d *doctor) checkGrants(ctx context.Context) error {
	role := cmp.Or(d.RelayRole, d.server.Role)
	var lacking []string
	var operator, public bool
	switch err := d.pool.QueryRow(ctx, grantsSQL, role).Scan(&lacking, &operator, &public); {
	case hasCode(err, undefinedObject):
		d.add(Fault, "Correct --relay-role, or create the role.", "the role %s does not exist", role)
	case err != nil:
		return err
	case len(lacking) > 0 && operator && d.RelayRole == "":
		d.add(Skipped, "Name the relay's role with --relay-role.", "the role %s is an operator's, not the relay's", role)
	case len(lacking) > 0:
		d.add(Fault, grant(role, "relay"), "the role %s lacks %d of the relay's grants, such as that on %s", role, len(lacking), lacking[0])
	}
	if public {
		d.add(Warning, "Run REVOKE ALL ON SCHEMA outbox FROM PUBLIC, and give each role its part with outbox.grant_access.",
			"every role may call the outbox's functions, as after a restore without privileges")
	}
	d.otherwise("the role %s has all that the relay needs", role)
	return nil
}

// readState loads what the later checks share.
func (d *doctor) readState(ctx context.Context) (err error) {
	if d.state, err = admin.ReadState(ctx, d.pool); err != nil {
		return err
	}
	if d.status, err = admin.Status(ctx, d.pool); err != nil {
		return err
	}
	if err := d.pool.QueryRow(ctx, "SELECT max_event_bytes FROM outbox.settings").Scan(&d.maxEventBytes); err != nil {
		return err
	}
	d.uses, err = pgstore.Collect(ctx, d.pool, pgx.RowToStructByPos[topicUse], topicsSQL, d.state.LastID, d.state.Snapshot, d.state.Floor)
	d.hasState = err == nil
	return err
}

func (d *doctor) checkLeader(ctx context.Context) error {
	switch err := d.readState(ctx); {
	case hasCode(err, insufficientPrivilege):
		d.add(Fault, grant(d.server.Role, "relay"), "the role %s may not read the outbox's state", d.server.Role)
	case err != nil:
		return err
	case d.status.Fault != "":
		d.add(Fault, "Remove the cause that the message names, and start the relay if it has stopped.", "the relay reports: %s", d.status.Fault)
	case d.status.Leader == "":
		d.add(Warning, `Start "relay run".`, "no relay is running")
	}
	if d.Name != "" && d.state.Established() && d.Name != d.state.Name {
		d.add(Fault, `Unset RELAY_NAME, or rename the outbox with "relay repair checkpoint".`,
			"this database has published under the name %s, not %s", d.state.Name, d.Name)
	}
	d.otherwise("%s, %s", d.status.Leader, d.status.Activity)
	return nil
}

func (d *doctor) checkPause(context.Context) error {
	if d.status.Paused {
		d.add(Warning, `Run "relay resume".`, "publishing is paused")
	}
	if d.status.RetentionPaused {
		d.add(Warning, `Run "relay resume --retention".`, "retention is paused, so the outbox grows")
	}
	d.otherwise("nothing is paused")
	return nil
}

func (d *doctor) checkBacklog(context.Context) error {
	if age := time.Duration(d.status.OldestPendingSeconds) * time.Second; age > oldBacklog {
		d.add(Warning, `If no other finding explains it, watch "relay status": a falling backlog needs only time.`,
			"the oldest of %d pending events has waited %s", d.status.Backlog, age)
	}
	d.otherwise("%d pending", d.status.Backlog)
	return nil
}

func (d *doctor) checkParked(ctx context.Context) error {
	first, err := admin.ListParked(ctx, d.pool, 1)
	if err != nil {
		return err
	}
	if len(first) > 0 {
		d.add(Fault, `Remove the cause, and the relay releases them. Otherwise see "relay parked --help".`,
			"%d parked, the oldest for this reason: %s", max(1, d.status.ParkedTransactions), first[0].Reason)
	}
	d.otherwise("nothing is parked")
	return nil
}

func (d *doctor) checkHistory(ctx context.Context) error {
	stranded, err := pgstore.One(ctx, d.pool, pgx.RowTo[int64], "SELECT outbox.count_stranded()")
	if err != nil {
		return err
	}
	if stranded > 0 {
		d.add(Fault, `Run "relay repair ids".`, "the sequence outbox.event_id was set back, so %d unpublished events look published", stranded)
	}
	if at := d.state.ForkedAt; at != nil && time.Since(*at) < recentFork {
		d.add(Warning, `Unless a failover or restore explains it, look for a clone of this database that uses the same brokers. "relay verify" lists the repeats.`,
			"history changed at %s, so some events may have been published twice", at.UTC().Format(time.RFC3339))
	}
	d.otherwise("unchanged in the last day")
	return nil
}

func (d *doctor) checkFencing(context.Context) error {
	if d.status.FencingsLastHour >= repeatedFencing {
		d.add(Warning, "Look for a relay on a copy of this database, or another program with its transactional id, or relays that freeze for longer than their lease.",
			"Kafka fenced the relay %d times in the last hour", d.status.FencingsLastHour)
	}
	d.otherwise("%d in the last hour", d.status.FencingsLastHour)
	return nil
}
