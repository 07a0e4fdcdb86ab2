// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli //nolint:testpackage // the command tree is not exported

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var updateReference = flag.Bool("update", false, "rewrite docs/commands.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"

	want := reference(newRootCommand())

	if *updateReference {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o600))
	}

	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, string(got), "run `make docs`")
}

// prose keeps help text from being read as Markdown's markup.
var prose = strings.NewReplacer("<", `\<`, "*", `\*`, "$", `\$`)

var flagName = regexp.MustCompile(`(^|[\s(])(--[a-z][-a-z]*)`)

func markdown(text string) string {
	parts := strings.Split(text, "`")

	for i := 0; i < len(parts); i += 2 {
		parts[i] = flagName.ReplaceAllString(prose.Replace(parts[i]), "$1`$2`")
	}

	return strings.Join(parts, "`")
}

// reference lists each flag once. What a command does at length, and its examples, are left to its --help.
func reference(root *cobra.Command) string {
	var (
		page   strings.Builder
		usedBy = map[string][]string{}
	)

	add := func(format string, args ...any) { fmt.Fprintf(&page, format+"\n", args...) }

	for _, cmd := range root.Commands() {
		for _, row := range flagRows(cmd) {
			usedBy[row] = append(usedBy[row], cmd.Name())
		}
	}

	add("# Commands\n\n<!-- Generated from the commands' own help by `make docs`. -->")
	add("\n`omni-kubespan COMMAND --help` has details and examples. Most commands also take [shared flags](#shared-flags).")

	for _, cmd := range root.Commands() {
		add("\n## %s\n\n`%s`\n\n%s.", cmd.Name(), strings.TrimSuffix(cmd.UseLine(), " [flags]"), markdown(cmd.Short))

		if own := slices.DeleteFunc(flagRows(cmd), func(row string) bool { return len(usedBy[row]) > 1 }); len(own) > 0 {
			add("\n- %s", strings.Join(own, "\n- "))
		}
	}

	shared := map[string][]string{}

	for _, row := range slices.Sorted(maps.Keys(usedBy)) {
		if commands := usedBy[row]; len(commands) > 1 {
			heading := "`" + strings.Join(commands, "`, `") + "`"
			shared[heading] = append(shared[heading], row)
		}
	}

	add("\n## Shared flags")

	for _, heading := range slices.Sorted(maps.Keys(shared)) {
		add("\nFor %s:\n\n- %s", heading, strings.Join(shared[heading], "\n- "))
	}

	return page.String()
}

func flagRows(cmd *cobra.Command) []string {
	var rows []string

	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		name, usage := strings.TrimSpace("--"+f.Name+" "+value), markdown(usage)

		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}

		if !slices.Contains([]string{"", "false", "[]"}, f.DefValue) {
			usage += " (default `" + f.DefValue + "`)"
		}

		if !f.Hidden {
			rows = append(rows, "`"+name+"`: "+usage)
		}
	})

	return rows
}

// The guide's own command lines must be ones that the commands take.
func TestGuideUsesRealFlags(t *testing.T) {
	guide, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)

	lines := regexp.MustCompile(`(?m)^ *omni-kubespan (.*)$`).FindAllStringSubmatch(strings.ReplaceAll(string(guide), "\\\n", ""), -1)
	require.NotEmpty(t, lines)

	for _, line := range lines {
		cmd, args, err := newRootCommand().Find(strings.Fields(line[1]))
		require.NoError(t, err, line[0])
		require.NoError(t, cmd.ParseFlags(args), line[0])
		assert.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), line[0])
	}
}
