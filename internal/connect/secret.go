// Package connect turns settings, as people type them, into Postgres pools and
// Kafka client options. Secrets in files are read again for each new
// connection, and no error repeats one.
package connect

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// A Secret is a setting that is given either directly or in a file.
type Secret struct {
	Setting     string // its name in errors
	Value, File string
}

func (s Secret) given() bool { return strings.TrimSpace(s.Value) != "" || s.File != "" }

// read returns the secret's current value without surrounding space, or "" if it was not given.
func (s Secret) read() (string, error) {
	value := strings.TrimSpace(s.Value)
	if s.File == "" {
		return value, nil
	}
	if value != "" {
		return "", fmt.Errorf("%[1]s and %[1]s-file are both set; keep one", s.Setting)
	}
	value, err := readText(s.File)
	if err != nil {
		return "", fmt.Errorf("%s-file: %w", s.Setting, err)
	}
	return value, nil
}

// readLine is read for a secret that is one line.
func (s Secret) readLine() (string, error) {
	value, err := s.read()
	if strings.ContainsAny(value, "\r\n\x00") {
		return "", fmt.Errorf("%s must be one line of text, with nothing else in its file", s.Setting)
	}
	return value, err
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(file, textunicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	text := strings.TrimSpace(string(raw))
	switch {
	case err != nil:
		return "", err
	case len(raw) > maxFileBytes:
		return "", fmt.Errorf("%s is larger than 1 MiB", path)
	case text == "":
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}

// splitList splits at commas and white space, and drops empty items.
func splitList(list string) []string {
	return strings.FieldsFunc(unquote(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
