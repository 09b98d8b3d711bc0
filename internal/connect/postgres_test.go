package connect

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestURLListsAsPeopleTypeThem(t *testing.T) {
	const a, b = "postgres://u@h1:1,h2:2/a", "postgresql://u@h3:3/b?sslmode=disable"
	for name, text := range map[string]string{
		"commas":          a + "," + b + ",",
		"spaces":          "  " + a + "  " + b + " ",
		"semicolons":      a + "; " + b,
		"Windows":         "\ufeff" + a + "\r\n" + b + "\r\n",
		"comments":        "# shards\n" + a + " # first\n\n  # postgres://u@h/old\n" + b + "\n",
		"quotes":          `"` + a + `", '` + b + `'`,
		"one quoted list": `"` + a + "," + b + `"`,
		"a capital":       "P" + a[1:] + "\n" + b,
	} {
		t.Run(name, func(t *testing.T) {
			all, err := Postgres{URLs: Secret{File: file(t, text)}}.Databases()
			require.NoError(t, err)
			require.Len(t, all, 2)
			require.Equal(t, []string{"a", "h1:1/a", "b", "h3:3/b"}, []string{all[0].Name, all[0].Address, all[1].Name, all[1].Address})
			require.Equal(t, "h2", all[0].config.ConnConfig.Fallbacks[len(all[0].config.ConnConfig.Fallbacks)-1].Host)
		})
	}
}

func TestKeywordString(t *testing.T) {
	all, err := Postgres{URLs: Secret{Value: "host=h port=1\ndbname=a password='x #y'"}}.Databases()
	require.NoError(t, err)
	require.Len(t, all, 1)
	require.Equal(t, "h:1/a", all[0].Address)
	require.Equal(t, "x #y", all[0].config.ConnConfig.Password)
}

func TestShardsOfOneNameAreNamedByAddress(t *testing.T) {
	all, err := Postgres{URLs: Secret{Value: "postgres://h1:1/app postgres://h2:1/app postgres://h2:1/other"}}.Databases()
	require.NoError(t, err)
	require.Equal(t, []string{"h1:1/app", "h2:1/app", "other"}, []string{all[0].Name, all[1].Name, all[2].Name})
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for text, cause := range map[string]string{
		" , ":                                 "no database is set",
		"jdbc:postgresql://h/a?password=hush": "not a URL",
		"RELAY_DATABASE_URL=postgres://u:hush@h/a":       "not a URL",
		"url=postgres://u:hush@h/a":                      "not a URL",
		"postgres://h/a\nmysql://u:hush@h/b":             "entry 2: not a URL",
		"postgres://u:hush/hush@h/a":                     "%2F",
		"postgres://u:12/hush@h/a":                       "%2F",
		"postgres://u:hush hush@h/a":                     "%20",
		"postgres://u:%hush@h/a":                         "%25",
		"postgres://u:hush@h/a?sslmode=sure":             "sslmode",
		"postgres://u:hush@h:1/a postgres://v@h:1/a":     "entries 1 and 2 are both h:1/a",
		"host=h dbname=a password=hush\nhost=h dbname=b": "must be given as postgres:// URLs",
	} {
		_, err := Postgres{URLs: Secret{Setting: "--database-url", Value: text}}.Databases()
		require.ErrorContains(t, err, cause, text)
		require.NotContains(t, err.Error(), "hush", text)
	}
}

func TestARewrittenListGivesEachDatabaseItsOwnPassword(t *testing.T) {
	path := file(t, "postgres://u:a1@h/a\npostgres://u:b1@h/b")
	all, err := Postgres{URLs: Secret{File: path}}.Databases()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte("postgres://u:c@h/c\npostgres://u:b2@h/b\npostgres://v:a2@h/a"), 0o600))
	for i, want := range []string{"v:a2", "u:b2"} {
		conn := all[i].config.ConnConfig.Copy()
		require.NoError(t, all[i].config.BeforeConnect(t.Context(), conn))
		require.Equal(t, want, conn.User+":"+conn.Password)
	}
}

func TestSecretFiles(t *testing.T) {
	for _, text := range []string{"pä ss", "pä ss\n", "\ufeffpä ss\r\n\r\n", "\xff\xfep\x00\xe4\x00 \x00s\x00s\x00\r\x00\n\x00"} {
		value, err := Secret{File: file(t, text)}.readLine()
		require.NoError(t, err)
		require.Equal(t, "pä ss", value)
	}
	for cause, secret := range map[string]Secret{
		"is empty":          {File: file(t, "\n")},
		"must be one line":  {File: file(t, "# the password\nhush")},
		"larger than 1 MiB": {File: file(t, strings.Repeat("x", maxFileBytes+1))},
		"no such file":      {File: filepath.Join(t.TempDir(), "missing")},
		"are both set":      {File: file(t, "hush"), Value: "hush"},
	} {
		secret.Setting = "--password"
		_, err := secret.readLine()
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, "--password")
		require.NotContains(t, err.Error(), "hush")
	}
}
