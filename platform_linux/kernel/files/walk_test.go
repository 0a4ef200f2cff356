//go:build linux

package files

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// mover removes a tree, and calls move on first meeting a name "trigger".
type mover struct {
	*remover
	move func()
}

func (m *mover) visit(folder int, name string) (bool, error) {
	if name == "trigger" && m.move != nil {
		m.move()
		m.move = nil
	}
	return m.remover.visit(folder, name)
}

func TestWalkDoesNotClimbOutOfAMovedFolder(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	for _, name := range []string{"a", "b", "c"} {
		require.NoError(t, os.MkdirAll(dir+"/top/"+name+"/trigger", 0o755))
		require.NoError(t, os.MkdirAll(outside+"/"+name+"/precious", 0o755))
	}
	top, err := os.Open(dir)
	require.NoError(t, err)
	defer top.Close()
	r := &remover{walk: walk{ctx: t.Context()}}
	require.NoError(t, r.run(top, &mover{r, func() { require.NoError(t, os.Rename(dir+"/"+r.path(""), outside+"/moved")) }}))
	require.NoDirExists(t, dir+"/top")
	for _, name := range []string{"a", "b", "c"} {
		require.DirExists(t, outside+"/"+name+"/precious")
	}
}
