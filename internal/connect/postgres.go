package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const connectTimeout = 10 * time.Second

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
	urls, err := p.urls()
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

// A URL may hold commas, between hosts, and a keyword string holds spaces.
// So within a line, only a new scheme starts a new entry.
var nextURL = regexp.MustCompile(`(?i)[\s,;]+(["']?postgres(ql)?://)`)

func (p Postgres) urls() ([]string, error) {
	text, err := p.URLs.read()
	if err != nil {
		return nil, err
	}
	var urls []string
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") {
			continue
		}
		for url := range strings.Lines(nextURL.ReplaceAllString(line, "\n$1")) {
			if url = strings.TrimRight(url, ",; \t\n"); url != "" {
				urls = append(urls, url)
			}
		}
	}
	if len(urls) == 0 {
		return nil, errors.New("no database is set: set RELAY_DATABASE_URL, or --database-url, to a URL like postgres://user@host/database")
	}
	return urls, nil
}

func (p Postgres) parse(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parseErr.ConnString = ""
	}
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	if conn.Password == "" {
		if conn.Password, err = p.Password.readLine(); err != nil {
			return nil, err
		}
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
		urls, err := p.urls()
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
