package debezium

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// CreateTable creates public.outbox as Debezium's documentation has it. The
// router sends a row to the topic outbox.event.<aggregatetype>, with aggregateid
// as the key, the payload as the value and a header id.
const CreateTable = `CREATE TABLE public.outbox (
	id            uuid PRIMARY KEY,
	aggregatetype varchar(255) NOT NULL,
	aggregateid   varchar(255) NOT NULL,
	type          varchar(255) NOT NULL,
	payload       jsonb)`

// Connector describes one outbox router.
type Connector struct {
	// Name names the connector and its replication slot, so it is made of lower-case
	// letters, digits and underscores, and is unique on the Postgres server.
	Name string
	// DatabaseURL is that of a superuser.
	DatabaseURL string
	// Table is the outbox, with its schema. The default is public.outbox.
	Table string
	// Settings go over this package's own.
	Settings map[string]string
}

const publication = "debezium_outbox"

// Prepare creates the insert-only publication and the slot, unless they exist.
// What commits from then on is published once the connector starts.
func (c Connector) Prepare(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, c.DatabaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var published bool
	if err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", publication).Scan(&published); err != nil {
		return err
	}
	if !published {
		table := pgx.Identifier(strings.Split(c.table(), ".")).Sanitize()
		if _, err := conn.Exec(ctx, "CREATE PUBLICATION "+publication+" FOR TABLE "+table+" WITH (publish = 'insert')"); err != nil {
			return err
		}
	}
	_, err = conn.Exec(ctx, `SELECT pg_create_logical_replication_slot($1, 'pgoutput')
		WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)`, c.Name)
	return err
}

func (c Connector) table() string { return cmp.Or(c.Table, "public.outbox") }

// Start prepares and creates the connector, and waits until it holds its slot.
// The topics that it publishes to must exist. After Stop, it resumes.
func (w *Worker) Start(ctx context.Context, c Connector) error {
	if err := c.Prepare(ctx); err != nil {
		return fmt.Errorf("prepare connector %s: %w", c.Name, err)
	}
	config, err := w.config(c)
	if err != nil {
		return err
	}
	if err := w.change(ctx, http.MethodPut, "/connectors/"+c.Name+"/config", config); err != nil {
		return err
	}
	return w.awaitSlot(ctx, c, true)
}

// Stop deletes the connector, and waits until it has let go of its slot. The
// slot and the stored offsets remain.
func (w *Worker) Stop(ctx context.Context, c Connector) error {
	if err := w.change(ctx, http.MethodDelete, "/connectors/"+c.Name, nil); err != nil {
		return err
	}
	return w.awaitSlot(ctx, c, false)
}

// Failure returns the stack trace of the connector's task, if that has failed.
func (w *Worker) Failure(ctx context.Context, c Connector) error {
	var task struct{ State, Trace string }
	// There is no status until the task has started.
	if w.call(ctx, http.MethodGet, "/connectors/"+c.Name+"/tasks/0/status", nil, &task) == nil && task.State == "FAILED" {
		return errors.New(task.Trace)
	}
	return nil
}

// change repeats a request for as long as the worker is rebalancing.
func (w *Worker) change(ctx context.Context, method, path string, body any) error {
	return w.await(ctx, method+" "+path, func() (bool, error) {
		err := w.call(ctx, method, path, body, nil)
		if r, ok := errors.AsType[refusal](err); ok && (r.status == http.StatusConflict || strings.Contains(string(r.body), "rebalance")) {
			return false, nil
		}
		return err == nil, err
	})
}

func (w *Worker) awaitSlot(ctx context.Context, c Connector, want bool) error {
	conn, err := pgx.Connect(ctx, c.DatabaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return w.await(ctx, "wait for the slot "+c.Name, func() (bool, error) {
		var active bool
		if err := conn.QueryRow(ctx, "SELECT active FROM pg_replication_slots WHERE slot_name = $1", c.Name).Scan(&active); err != nil {
			return false, err
		}
		if active == want || !want {
			return active == want, nil
		}
		return false, w.Failure(ctx, c)
	})
}

func (w *Worker) config(c Connector) (map[string]string, error) {
	database, err := pgx.ParseConfig(c.DatabaseURL)
	if err != nil {
		return nil, err
	}
	config := map[string]string{
		"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
		"database.hostname":           database.Host,
		"database.port":               strconv.Itoa(int(database.Port)),
		"database.user":               database.User,
		"database.password":           database.Password,
		"database.dbname":             database.Database,
		"topic.prefix":                c.Name,
		"slot.name":                   c.Name,
		"plugin.name":                 "pgoutput",
		"publication.name":            publication,
		"publication.autocreate.mode": "disabled",
		"table.include.list":          c.table(),
		"snapshot.mode":               "no_data",
		"skipped.operations":          "u,d,t",
		"extended.headers.enabled":    "false",
		"poll.interval.ms":            "25",
		"transforms":                  "outbox",
		"transforms.outbox.type":      "io.debezium.transforms.outbox.EventRouter",

		"producer.override.acks":                                  "all",
		"producer.override.enable.idempotence":                    "true",
		"producer.override.max.in.flight.requests.per.connection": "5",
	}
	if w.exactlyOnce {
		config["exactly.once.support"], config["transaction.boundary"] = "required", "poll"
	}
	maps.Copy(config, c.Settings)
	return config, nil
}
