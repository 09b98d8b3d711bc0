// Package migrations installs and upgrades what Outbox Relay keeps in Postgres.
//
// The files are ordinary goose migrations. Each set has its own schema,
// version table and lock, so it does not disturb an application that uses
// goose too. [Set.Script] gives the same SQL to any other tool, and tools can
// take turns: the schema itself records its version.
package migrations

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
)

//go:embed */*.sql
var files embed.FS

// A Set is the migrations of one schema.
type Set string

const (
	// Outbox belongs in the database of a service that writes events.
	Outbox Set = "outbox"
	// Inbox belongs in the database of a service that consumes them with package dedupe.
	Inbox Set = "inbox"
)

// FS returns the set's goose files.
func (s Set) FS() fs.FS {
	sub, _ := fs.Sub(files, string(s)) // fails only for a name that is no path
	return sub
}

// Latest returns the version of the set's last migration.
func (s Set) Latest() int {
	return len(s.files())
}

// files lists the migrations, whose versions count from 1 without a gap.
func (s Set) files() []fs.DirEntry {
	entries, _ := files.ReadDir(string(s)) // an unknown set has none
	return entries
}

func (s Set) validate() error {
	if s != Outbox && s != Inbox {
		return fmt.Errorf("no set of migrations is named %q", string(s))
	}
	return nil
}

var gooseAnnotation = regexp.MustCompile(`(?m)^-- \+goose .*\n`)

// Script returns plain SQL that takes the schema from version from, which is 0
// for an empty database, to [Set.Latest]. Run it in one transaction. It refuses
// a database at any other version.
func (s Set) Script(from int) (string, error) {
	if err := s.validate(); err != nil {
		return "", err
	}
	if from < 0 || from > s.Latest() {
		return "", fmt.Errorf("the %s schema has no version %d; the latest is %d", s, from, s.Latest())
	}
	var script strings.Builder
	fmt.Fprintf(&script, scriptHead, s, from, s.Latest())
	for i, file := range s.files()[from:] {
		text, err := fs.ReadFile(s.FS(), file.Name())
		if err != nil {
			return "", err
		}
		up, _, _ := strings.Cut(string(text), "-- +goose Down")
		fmt.Fprintf(&script, "\n-- Version %d (%s)\n%s\n", from+i+1, file.Name(), strings.TrimSpace(gooseAnnotation.ReplaceAllString(up, "")))
	}
	return script.String(), nil
}

const scriptHead = `-- Outbox Relay: the %[1]s schema, from version %[2]d to %[3]d. Run it in one transaction.

DO $$
DECLARE
    installed integer := 0;
BEGIN
    IF to_regprocedure('%[1]s.schema_version()') IS NOT NULL THEN
        installed := %[1]s.schema_version();
    END IF;
    IF installed <> %[2]d THEN
        RAISE 'this script is for version %[2]d of the %[1]s schema, and the database has version %%', installed
            USING HINT = 'Print it again with --from ' || installed || '.';
    END IF;
END $$;
`
