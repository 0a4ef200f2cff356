package parse

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"tasklet/runtime/textfile"
	"tasklet/server/model"
)

// FromEnv returns a variable of taskctl's own environment.
func FromEnv(name string) (string, error) {
	value, set := os.LookupEnv(name)
	if !set {
		return "", fmt.Errorf("the variable %.80q is not set here; export it first", name)
	} else if !utf8.ValidString(value) {
		return "", fmt.Errorf("the value of %.80q is not UTF-8, which the API needs; encode it, as with base64", name)
	}
	return value, nil
}

// FromFile returns a file's text, less the line end that editors add.
func FromFile(path string) (string, error) {
	text, err := textfile.ReadAtMost(path, model.MaxSpecBytes)
	return strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r"), WithRemedy(err)
}

// WithRemedy says what to do about a file that is too large.
func WithRemedy(err error) error {
	if errors.Is(err, textfile.ErrTooLarge) {
		return fmt.Errorf("%w; have the task fetch large data as a URI", err)
	}
	return err
}
