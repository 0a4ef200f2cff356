//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDraftsThatACrashLeftAreRemoved(t *testing.T) {
	n := newNode(t)
	n.KillDaemon()
	drafts := []string{".tmp-node.json123", "frameworks/.tmp-0a.json123", "history/.tmp-0a.json", "images/index/.tmp-0a.json123"}
	for _, draft := range drafts {
		require.NoError(t, os.MkdirAll(filepath.Join(n.DataDir, filepath.Dir(draft)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(n.DataDir, draft), []byte("{"), 0o600))
	}
	n.Start()
	for _, draft := range drafts {
		require.NoFileExists(t, filepath.Join(n.DataDir, draft))
	}
}
