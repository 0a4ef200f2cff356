//go:build linux

package testbed

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

// PolicyFile writes a file for --policy.
func PolicyFile(tb testing.TB, text string) string {
	path := filepath.Join(tb.TempDir(), "policy.toml")
	require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Field encodes content as a protobuf field, within each of the fields before the last number.
func Field(content []byte, numbers ...protowire.Number) []byte {
	for i := len(numbers) - 1; i >= 0; i-- {
		content = protowire.AppendBytes(protowire.AppendTag(nil, numbers[i], protowire.BytesType), content)
	}
	return content
}
