package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// PostgresOptions describes a cluster. The zero value suits a test.
type PostgresOptions struct {
	// Major picks a version, whose binaries are in $POSTGRES_<Major>_BIN or in
	// Debian's place for them. Zero means $POSTGRES_BIN, or the installed one.
	Major int
	// Durable keeps fsync and full-page writes on, as in production.
	Durable bool
	// Settings go into postgresql.conf, over the harness's own.
	Settings map[string]string
	// InitdbArgs are added to initdb's.
	InitdbArgs []string
}

// Postgres is one cluster, whose superuser is postgres and which trusts loopback.
// Its Process has Kill, Freeze and Thaw, and is replaced by each Start.
type Postgres struct {
	*Process
	workdir
	bin, addr string
}

// StartPostgres creates a cluster and starts it.
func StartPostgres(ctx context.Context, opts PostgresOptions) (*Postgres, error) {
	pg, err := InitPostgres(ctx, opts)
	if err != nil {
		return nil, err
	}
	return pg.orClose(pg.Start(ctx))
}

// InitPostgres creates a cluster and leaves it stopped, as pg_upgrade wants it.
func InitPostgres(ctx context.Context, opts PostgresOptions) (*Postgres, error) {
	bin, err := postgresBin(opts.Major)
	if err != nil {
		return nil, err
	}
	return initPostgres(ctx, bin, opts)
}

func initPostgres(ctx context.Context, bin string, opts PostgresOptions) (*Postgres, error) {
	pg, err := newPostgres(bin)
	if err != nil {
		return nil, err
	}
	args := []string{"--pgdata", pg.DataDir(), "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
	if _, err := pg.Tool(ctx, "initdb", append(args, opts.InitdbArgs...)...); err != nil {
		return pg.orClose(err)
	}
	settings := map[string]string{
		"listen_addresses":          "127.0.0.1",
		"port":                      pg.Port(),
		"unix_socket_directories":   "",
		"max_connections":           "500",
		"max_prepared_transactions": "100",
	}
	if !opts.Durable {
		settings["fsync"], settings["full_page_writes"] = "off", "off"
	}
	maps.Copy(settings, opts.Settings)
	return pg.orClose(pg.Configure(settings))
}

func newPostgres(bin string) (*Postgres, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := newWorkdir("postgres")
	if err != nil {
		return nil, err
	}
	pg := &Postgres{workdir: dir, bin: bin, addr: addr}
	return pg.orClose(handOver(dir.dir))
}

func postgresBin(major int) (string, error) {
	variable, places := "POSTGRES_BIN", []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin"}
	if major != 0 {
		variable, places = fmt.Sprintf("POSTGRES_%d_BIN", major), []string{fmt.Sprintf("/usr/lib/postgresql/%d/bin", major)}
	}
	if dir := os.Getenv(variable); dir != "" {
		return dir, nil
	}
	if initdb, err := exec.LookPath("initdb"); err == nil && major == 0 {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	for _, place := range places {
		if found, _ := filepath.Glob(place + "/initdb"); len(found) > 0 {
			return filepath.Dir(found[len(found)-1]), nil
		}
	}
	return "", fmt.Errorf("no Postgres binaries found: install them, or set %s to the directory that holds initdb", variable)
}

func (pg *Postgres) orClose(err error) (*Postgres, error) {
	if err != nil {
		pg.Close()
		return nil, err
	}
	return pg, nil
}

// Addr returns the host and port, which stay the same across restarts.
func (pg *Postgres) Addr() string { return pg.addr }

// Port returns the port.
func (pg *Postgres) Port() string { return portOf(pg.addr) }

// URL returns the superuser's URL for a database.
func (pg *Postgres) URL(database string) string { return postgresURL(pg.addr, database) }

func postgresURL(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + database + "?sslmode=disable"
}

// DataDir returns the cluster's data directory.
func (pg *Postgres) DataDir() string { return pg.path("data") }

// BinDir returns the directory of this version's programs.
func (pg *Postgres) BinDir() string { return pg.bin }

// Configure adds settings to postgresql.conf, for the next start or reload.
func (pg *Postgres) Configure(settings map[string]string) error {
	quoted := map[string]string{}
	for name, value := range settings {
		quoted[name] = strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(value)
	}
	return pg.AppendFile("postgresql.conf", assignments("%s = '%s'", quoted))
}

// AppendFile adds text to a file in the data directory, such as recovery.signal,
// and creates the file if need be.
func (pg *Postgres) AppendFile(name, text string) error {
	file, err := os.OpenFile(filepath.Join(pg.DataDir(), name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close(), handOver(file.Name()))
}

// Command prepares one of this version's programs (psql, pg_dump, pg_upgrade) to
// run in Dir as the server's user, with PGHOST, PGPORT and PGUSER set.
func (pg *Postgres) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(pg.bin, name), args...)
	cmd.Dir = pg.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + pg.dir, "LC_ALL=C", "PGHOST=127.0.0.1", "PGPORT=" + pg.Port(), "PGUSER=postgres"}
	return dropRoot(cmd)
}

// Tool runs a Command and returns its standard output.
func (pg *Postgres) Tool(ctx context.Context, name string, args ...string) (string, error) {
	return output(pg.Command(ctx, name, args...))
}

// Start starts a stopped or killed cluster, and waits until it takes queries.
func (pg *Postgres) Start(ctx context.Context) error {
	process, err := pg.spawn(pg.Command(context.Background(), "postgres", "-D", pg.DataDir()), "QUIT")
	if err != nil {
		return err
	}
	pg.Process = process
	return pg.explain("start Postgres", pg.await(ctx, func(ctx context.Context) error { return pg.exec(ctx, "SELECT") }))
}

// Stop shuts the cluster down cleanly, ending its sessions.
func (pg *Postgres) Stop() { pg.stop(syscall.SIGINT) }

// Close ends the cluster and deletes its files.
func (pg *Postgres) Close() {
	pg.stop(syscall.SIGQUIT)
	pg.remove()
}

func (pg *Postgres) exec(ctx context.Context, statements ...string) error {
	conn, err := pgx.Connect(ctx, pg.URL("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
