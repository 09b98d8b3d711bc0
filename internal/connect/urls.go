package connect

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var (
	scheme   = regexp.MustCompile(`(?i)^postgres(ql)?://`)
	keywords = regexp.MustCompile(`^[a-z_]+\s*=`)
	quoted   = regexp.MustCompile(`^"([^"]*)"$|^'([^']*)'$`)
	comment  = regexp.MustCompile(`\s#.*`)
	// A URL may hold commas, between hosts, so within a line only a new scheme starts a new entry.
	nextURL = regexp.MustCompile(`(?i)[\s,;]+(["']?postgres(ql)?://)`)
)

// readURLs returns a list of URLs, or one libpq keyword string. It refuses all
// else, because pgx would read most of it as keywords and try a default server.
func readURLs(list Secret) ([]string, error) {
	text, err := list.read()
	if err != nil {
		return nil, err
	}
	text = unquote(text)
	if keywords.MatchString(text) && !strings.Contains(text, "://") {
		if strings.Count(text, "dbname") > 1 && strings.ContainsAny(text, "\r\n") {
			return nil, fmt.Errorf("%s: several databases must be given as postgres:// URLs", list.Setting)
		}
		return []string{text}, nil
	}
	var urls []string
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = comment.ReplaceAllString(" "+line, "")
		for entry := range strings.Lines(nextURL.ReplaceAllString(line, "\n$1")) {
			url := unquote(strings.TrimFunc(entry, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }))
			switch {
			case url == "":
				continue
			case !scheme.MatchString(url):
				return nil, fmt.Errorf("%s, entry %d: not a URL like postgres://user@host/database", list.Setting, len(urls)+1)
			case strings.ContainsFunc(url, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) || r == '"' }):
				return nil, fmt.Errorf("%s, entry %d: holds a space, a quote or an invisible character; %s", list.Setting, len(urls)+1, escapeHint)
			}
			urls = append(urls, scheme.ReplaceAllString(url, "postgres://"))
		}
	}
	if len(urls) == 0 {
		return nil, errors.New("no database is set: set RELAY_DATABASE_URL, or --database-url, to a URL like postgres://user@host/database")
	}
	return urls, nil
}

// unquote drops the quotes that an environment file passes on.
func unquote(text string) string {
	return quoted.ReplaceAllString(text, "$1$2")
}
