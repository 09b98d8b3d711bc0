package writing_test

import (
	"flag"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/writing"
)

func snippets(t testing.TB, page string) []writing.Snippet {
	all, err := writing.Snippets(root + "docs/" + page)
	require.NoError(t, err)
	require.NotEmpty(t, all)
	return all
}

func TestWritingPageRunsOrQuotesTestedCode(t *testing.T) {
	t.Parallel()
	db := newShop(t)
	role := db.NewRole()
	for _, snippet := range snippets(t, "writing.md") {
		switch {
		case snippet.Source != "":
			require.Contains(t, writing.Unindent(readFile(t, snippet.Source)), snippet.Code)
		case strings.HasPrefix(snippet.Code, "go test ./integration/writing "):
			for _, name := range regexp.MustCompile(` -(\S+) \d`).FindAllStringSubmatch(snippet.Code, -1) {
				require.NotNil(t, flag.Lookup(name[1]), name[0])
			}
		case snippet.Language != "sql":
			t.Fatalf("name the tested file that this comes from:\n%s", snippet.Code)
		case strings.Contains(snippet.Code, "; -- "):
			for line := range strings.Lines(snippet.Code) {
				statement, result, _ := strings.Cut(strings.TrimSpace(line), "; -- ")
				require.Equal(t, result == "true", rig.Value[bool](db, statement), line)
			}
		default:
			db.Exec(strings.ReplaceAll(snippet.Code, "'shop'", "'"+role+"'"))
		}
	}
	require.Len(t, pending(t, db), 8)
}

func TestMigrationsPageRuns(t *testing.T) {
	t.Parallel()
	db := rig.NewDatabase(t)
	bin := t.TempDir()
	succeed(t, exec.Command("ln", "-s", rig.Binary(t), filepath.Join(bin, "relay")))
	for _, snippet := range snippets(t, "migrations.md") {
		// TestGooseCommand runs the one for goose.
		if strings.HasPrefix(snippet.Code, "relay ") {
			shell := exec.Command("sh", "-ec", `PATH="$PWD:$PATH"`+"\n"+snippet.Code)
			shell.Dir = bin
			succeed(t, shell, "RELAY_DATABASE_URL="+db.URL)
		}
	}
	requireWorking(t, db)
	require.Positive(t, db.Int("SELECT inbox.schema_version()"))
	require.FileExists(t, filepath.Join(bin, "V31__upgrade_outbox.sql"))
}
