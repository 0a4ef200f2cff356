package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tasklet/cmd/internal/escape"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/yamljson"
)

// format is the value of -o.
type format string

const (
	formatTable format = "table"
	formatWide  format = "wide"
	formatJSON  format = "json"
	formatYAML  format = "yaml"
)

var formats = []string{string(formatTable), string(formatWide), string(formatJSON), string(formatYAML)}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(given string) error {
	*f = format(strings.ToLower(given))
	if !slices.Contains(formats, string(*f)) {
		return errors.New("use table, wide, json or yaml")
	}
	return nil
}

func (f format) isData() bool { return f == formatJSON || f == formatYAML }

// show prints value if JSON or YAML was asked for, and else rows.
func show[T any](f format, value T, rows [][]string) error {
	switch f {
	case formatJSON:
		encoder := newEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	case formatYAML:
		return yamljson.Write(os.Stdout, value)
	default:
		return text.Table(os.Stdout, rows)
	}
}

func newEncoder(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(escape.Writer(out))
	encoder.SetEscapeHTML(false)
	return encoder
}

func quietFlag(command *cobra.Command, quiet *bool) {
	command.Flags().BoolVarP(quiet, "quiet", "q", false, "print only the IDs, one a line")
}

func showIDs[T any](items []T, id func(T) string) error {
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = []string{id(item)}
	}
	return text.Table(os.Stdout, rows)
}
