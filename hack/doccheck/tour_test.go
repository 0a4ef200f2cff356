// Package doccheck has the tests that keep the manual true to the tree.
package doccheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

// tourStep matches the cells of a table's row that name a file and a function.
var tourStep = regexp.MustCompile("\\| `([^`]+\\.go)` \\| \\**`(\\w+)`")

func TestTheToursNameFunctionsThatExist(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, "docs/internals/architecture.md"))
	require.NoError(t, err)
	steps := tourStep.FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, steps)
	for _, step := range steps {
		require.Contains(t, functionsOf(t, step[1]), step[2], step[1])
	}
}

func functionsOf(t *testing.T, path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			names = append(names, function.Name.Name)
		}
	}
	return names
}
