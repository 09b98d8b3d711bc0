package writing

import (
	"os"
	"regexp"
	"strings"
)

// A Snippet is a fenced block of a page under docs/.
type Snippet struct {
	// Language is the word after the fence.
	Language string
	// Source is the file that a comment above the fence says it is copied from.
	Source string
	// Code is the block, with no line indented.
	Code string
}

var (
	fence       = regexp.MustCompile("(?s)(?:<!-- (\\S+) -->\n)? *```(\\w+)\n(.*?)```")
	indentation = regexp.MustCompile(`(?m)^[ \t]+`)
)

// Snippets returns the blocks of a Markdown file, in order.
func Snippets(path string) ([]Snippet, error) {
	page, err := os.ReadFile(path)
	var snippets []Snippet
	for _, match := range fence.FindAllStringSubmatch(string(page), -1) {
		snippets = append(snippets, Snippet{Source: match[1], Language: match[2], Code: Unindent(match[3])})
	}
	return snippets, err
}

// Unindent removes the indentation of each line.
func Unindent(code string) string { return strings.TrimSpace(indentation.ReplaceAllString(code, "")) }
