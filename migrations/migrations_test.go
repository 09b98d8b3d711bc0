package migrations_test

import (
	"fmt"
	"io/fs"
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/migrations"
)

func ExampleSet_Script() {
	script, err := migrations.Inbox.Script(0)
	if err != nil {
		log.Fatal(err)
	}
	head, _, _ := strings.Cut(script, "\n")
	fmt.Println(head)
	// Output: -- Outbox Relay: the inbox schema, from version 0 to 1. Run it in one transaction.
}

func TestFilesCountFromOneAndScriptsArePlain(t *testing.T) {
	for _, set := range []migrations.Set{migrations.Outbox, migrations.Inbox} {
		files, err := fs.ReadDir(set.FS(), ".")
		require.NoError(t, err)
		require.Len(t, files, set.Latest())
		for i, file := range files {
			require.Regexp(t, fmt.Sprintf(`^%05d_\w+\.sql$`, i+1), file.Name())
		}
		script, err := set.Script(0)
		require.NoError(t, err)
		require.NotContains(t, script, "+goose")
		require.NotContains(t, script, "${", "Flyway would take it for a placeholder")
	}
}

func TestScriptRefusesWhatDoesNotExist(t *testing.T) {
	for _, from := range []int{-1, migrations.Outbox.Latest() + 1} {
		_, err := migrations.Outbox.Script(from)
		require.ErrorContains(t, err, fmt.Sprint("no version ", from))
	}
	_, err := migrations.Set("other").Script(0)
	require.ErrorContains(t, err, `"other"`)
	require.ErrorContains(t, migrations.Set("other").Up(t.Context(), nil), `"other"`)
}
