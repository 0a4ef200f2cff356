//go:build windows

package backend

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"tasklet/platform_windows/kernel/object"
)

// copyProgram returns a copy of an installed program, named by its content. Windows
// locks a program that runs, and the installed one must stay free to be replaced.
func copyProgram(installed, name, runDir string) (string, error) {
	content, err := os.ReadFile(installed)
	if err != nil {
		return "", fmt.Errorf("%w; install %s.exe beside taskletd.exe", err, name)
	}
	sum := sha256.Sum256(content)
	dir := filepath.Join(runDir, "bin")
	program := filepath.Join(dir, fmt.Sprintf("%s-%x.exe", name, sum[:6]))
	if err := object.MkdirAll(dir); err != nil {
		return "", err
	}
	copies, _ := os.ReadDir(dir)
	for _, entry := range copies {
		if strings.HasPrefix(entry.Name(), name) && entry.Name() != filepath.Base(program) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // This fails while it still runs.
		}
	}
	if copied, err := os.ReadFile(program); err == nil && sha256.Sum256(copied) == sum {
		return program, nil
	}
	return program, atomicwriter.WriteFile(program, content, 0o700)
}
