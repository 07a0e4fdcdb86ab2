// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const moduleRoot = "../../.."

func TestEveryReasonHasATroubleshootingEntry(t *testing.T) {
	t.Parallel()

	page, err := os.ReadFile(filepath.Join(moduleRoot, "docs", "troubleshooting.md"))
	require.NoError(t, err)

	entries := map[string]bool{}

	// An entry is a heading of one word with text under it.
	for _, match := range regexp.MustCompile(`(?m)^### (\w+)\r?\n\s*[^#\s]`).FindAllSubmatch(page, -1) {
		entries[string(match[1])] = true
	}

	reasons := reasonsInModule(t)
	require.Contains(t, reasons, string(resources.ReasonPoolFull))
	require.Contains(t, reasons, string(status.ReasonPeerDown))

	for reason, file := range reasons {
		assert.True(t, entries[reason], "docs/troubleshooting.md needs the entry \"### %s\" for %s", reason, file)
	}

	for entry := range entries {
		assert.NotEmpty(t, reasons[entry], "docs/troubleshooting.md explains %s, which is no reason", entry)
	}
}

func TestReasonsAreFoundHoweverTheyAreWritten(t *testing.T) {
	t.Parallel()

	file, err := parser.ParseFile(token.NewFileSet(), "", `package p
		const A Reason = "a"
		const (
			B, C resources.Reason = "b", "c"
			D = resources.Reason("d")
			E = "e"
			F metav1.StatusReason = "f"
		)
		func _() { const G res.Reason = "g" }`, 0)
	require.NoError(t, err)

	assert.Equal(t, []string{"a", "b", "c", "d", "g"}, reasonsInFile(t, file))
}

// reasonsInModule returns the value of each constant of type Reason outside tests, and its file.
func reasonsInModule(t *testing.T) map[string]string {
	t.Helper()

	reasons := map[string]string{}

	require.NoError(t, filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != moduleRoot && (strings.ContainsAny(entry.Name()[:1], "._") || entry.Name() == "testdata"):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}

		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}

		for _, reason := range reasonsInFile(t, file) {
			reasons[reason] = path
		}

		return nil
	}))

	return reasons
}

func reasonsInFile(t *testing.T, file *ast.File) []string {
	t.Helper()

	var reasons []string

	for node := range ast.Preorder(file) {
		declaration, ok := node.(*ast.GenDecl)
		if !ok || declaration.Tok != token.CONST {
			continue
		}

		for _, spec := range declaration.Specs {
			constants, ok := spec.(*ast.ValueSpec)
			require.True(t, ok)

			for i, value := range constants.Values {
				if conversion, ok := value.(*ast.CallExpr); ok && namesReason(conversion.Fun) {
					value = conversion.Args[0]
				} else if !namesReason(constants.Type) {
					continue
				}

				literal, ok := value.(*ast.BasicLit)
				require.True(t, ok, "write %s as a literal, so that it can be looked up", constants.Names[i])

				reason, err := strconv.Unquote(literal.Value)
				require.NoError(t, err)

				reasons = append(reasons, reason)
			}
		}
	}

	return reasons
}

func namesReason(expr ast.Expr) bool {
	if qualified, ok := expr.(*ast.SelectorExpr); ok {
		expr = qualified.Sel
	}

	name, ok := expr.(*ast.Ident)

	return ok && name.Name == "Reason"
}
