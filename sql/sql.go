// Package sql holds the statements that the relay runs, one to a file. It is
// not an API: the statements change with the code that uses them.
package sql

import "embed"

//go:embed */*.sql
var files embed.FS

// Statement returns the text of name + ".sql". It panics if there is no such
// file, which a package-level variable turns into a failure of every test.
func Statement(name string) string {
	text, err := files.ReadFile(name + ".sql")
	if err != nil {
		panic(err)
	}
	return string(text)
}
