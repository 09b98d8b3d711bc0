package connect

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 10 * time.Second
	poolSize       = 5 // what a relay uses at most, and only for moments
	escapeHint     = "in a URL's user and password, write @ / ? # % and space as %40 %2F %3F %23 %25 %20"
)

// Postgres is the settings that name one or more databases.
type Postgres struct {
	URLs     Secret
	Password Secret // for URLs that hold none
}

// A Database is one of the configured databases.
type Database struct {
	// Name is the database's own, or its Address if two share that.
	Name string
	// Address is host:port/database.
	Address string

	config *pgxpool.Config
}

// Open returns a pool, which connects when it is first used.
func (db Database) Open(ctx context.Context) (*pgxpool.Pool, error) {
	return pgxpool.NewWithConfig(ctx, db.config.Copy())
}

// Databases parses the settings.
func (p Postgres) Databases() ([]Database, error) {
	urls, err := readURLs(p.URLs)
	if err != nil {
		return nil, err
	}
	all := make([]Database, len(urls))
	names, addresses := map[string]int{}, map[string]int{}
	for i, url := range urls {
		config, err := p.parse(url)
		if err != nil {
			return nil, fmt.Errorf("%s, entry %d: %w", p.URLs.Setting, i+1, err)
		}
		db := Database{Name: databaseName(config), Address: address(config), config: config}
		if first, repeated := addresses[db.Address]; repeated {
			return nil, fmt.Errorf("%s: entries %d and %d are both %s", p.URLs.Setting, first+1, i+1, db.Address)
		}
		if p.URLs.File != "" || p.Password.File != "" {
			config.BeforeConnect = p.refresh(i, db.Address)
		}
		all[i], addresses[db.Address] = db, i
		names[db.Name]++
	}
	for i, db := range all {
		if names[db.Name] > 1 {
			all[i].Name = db.Address
		}
	}
	return all, nil
}

func (p Postgres) parse(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parseErr.ConnString = "" // pgx hides a password only where it can find one
		return nil, fmt.Errorf("%s; %s", strings.TrimPrefix(parseErr.Error(), "cannot parse ``: "), escapeHint)
	}
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	// These are printed everywhere, and such a one holds the end of a password.
	if strings.Contains(conn.Host+conn.Database, "@") && scheme.MatchString(url) {
		return nil, errors.New("the host or database holds an @; " + escapeHint)
	}
	if conn.Password == "" {
		if conn.Password, err = p.Password.readLine(); err != nil {
			return nil, err
		}
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = poolSize
	}
	if !strings.Contains(url, "pool_max_conn_idle_time") {
		config.MaxConnIdleTime = time.Minute // a standby gives back what it used as the leader
	}
	// pgx reads 8 KiB at a time, which costs a drain a twentieth of its speed.
	conn.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 64<<10), w)
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	// Named prepared statements do not survive a pooler.
	if conn.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "outbox-relay"
	}
	return config, nil
}

// refresh gives a new connection the credentials that the files now hold for
// its address. It looks at the entry's old place first.
func (p Postgres) refresh(place int, wanted string) func(context.Context, *pgx.ConnConfig) error {
	return func(_ context.Context, conn *pgx.ConnConfig) error {
		urls, err := readURLs(p.URLs)
		if err != nil {
			return err
		}
		for i := range urls {
			config, parseErr := p.parse(urls[(place+i)%len(urls)])
			if parseErr == nil && address(config) == wanted {
				conn.User, conn.Password = config.ConnConfig.User, config.ConnConfig.Password
				return nil
			}
			if err == nil {
				err = parseErr
			}
		}
		return err // nil if the entry has gone: the list is read at start-up only
	}
}

func databaseName(config *pgxpool.Config) string {
	if config.ConnConfig.Database == "" {
		return config.ConnConfig.User
	}
	return config.ConnConfig.Database
}

func address(config *pgxpool.Config) string {
	return net.JoinHostPort(config.ConnConfig.Host, strconv.Itoa(int(config.ConnConfig.Port))) + "/" + databaseName(config)
}
