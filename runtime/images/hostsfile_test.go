package images_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"tasklet/runtime/images"
)

func TestAHostsFileMeansTheSameInEachEncoding(t *testing.T) {
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16":            unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			origin := b.tlsHost(open)
			path := b.hostsFile(origin)
			// The authority is outside the registry's folder, as one that several share is.
			require.NoError(t, os.Rename(filepath.Join(filepath.Dir(path), "ca.pem"), filepath.Join(b.hostsDir, "ca.pem")))
			text, err := saved.NewEncoder().String("ca = '../ca.pem'\r\n")
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			require.NoError(t, b.pull(origin, images.Credentials{}))
		})
	}
}
