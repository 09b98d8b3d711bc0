package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
)

// PgBouncerOptions describes a pooler in transaction mode, otherwise on its defaults.
type PgBouncerOptions struct {
	// Target is the host and port of Postgres. To move it later, give a proxy's.
	Target string
	// Users may connect, besides postgres.
	Users []string
	// Settings go into the [pgbouncer] section.
	Settings map[string]string
}

// PgBouncer is a running pooler that serves every database of its target.
type PgBouncer struct {
	*Process
	workdir
	addr string
}

// StartPgBouncer starts a pooler.
func StartPgBouncer(ctx context.Context, opts PgBouncerOptions) (*PgBouncer, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := newWorkdir("pgbouncer")
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{workdir: dir, addr: addr}
	if err := b.explain("start PgBouncer", b.start(ctx, opts)); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *PgBouncer) start(ctx context.Context, opts PgBouncerOptions) error {
	host, port, err := net.SplitHostPort(opts.Target)
	if err != nil {
		return err
	}
	users := map[string]string{"postgres": ""}
	for _, user := range opts.Users {
		users[user] = ""
	}
	settings := map[string]string{
		"listen_addr": "127.0.0.1", "listen_port": portOf(b.addr), "unix_socket_dir": "",
		"auth_type": "trust", "auth_file": b.path("users"), "admin_users": "postgres",
		"pool_mode": "transaction",
	}
	maps.Copy(settings, opts.Settings)
	config := fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\n%s", host, port, assignments("%s = %s", settings))
	if err := errors.Join(
		handOver(b.dir),
		os.WriteFile(b.path("users"), []byte(assignments("%q %q", users)), 0o644),
		os.WriteFile(b.path("pgbouncer.ini"), []byte(config), 0o644),
	); err != nil {
		return err
	}
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer" // Debian keeps it off an ordinary user's PATH
	}
	if b.Process, err = b.spawn(dropRoot(exec.Command(program, "pgbouncer.ini")), "KILL"); err != nil {
		return err
	}
	return b.await(ctx, listening(b.addr))
}

func listening(addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Addr returns the pooler's host and port.
func (b *PgBouncer) Addr() string { return b.addr }

// URL returns the superuser's URL for a database behind the pooler.
func (b *PgBouncer) URL(database string) string { return postgresURL(b.addr, database) }

// Close ends the pooler and deletes its files.
func (b *PgBouncer) Close() {
	b.Kill()
	b.remove()
}
