// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli //nolint:testpackage // the command tree is not exported

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandWithAKubeconfigTakesAContext(t *testing.T) {
	var commands []string

	for _, cmd := range newRootCommand().Commands() {
		if cmd.Flag("kubeconfig-file") != nil {
			commands = append(commands, cmd.Name())

			assert.NotNil(t, cmd.Flag("kube-context"), cmd.Name())
		}
	}

	assert.Subset(t, commands, []string{"run", "check", "cleanup"})
}

// execute runs a command line as main does, and returns what it wrote to standard error.
func execute(t *testing.T, args ...string) string {
	t.Helper()

	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)

	defer func(args []string, stderr *os.File) { os.Args, os.Stderr = args, stderr }(os.Args, os.Stderr) //nolint:reassign // Execute takes the process's own

	os.Args, os.Stderr = append([]string{"omni-kubespan"}, args...), stderr //nolint:reassign // as above

	assert.Equal(t, 1, Execute())
	require.NoError(t, stderr.Close())

	printed, err := os.ReadFile(stderr.Name())
	require.NoError(t, err)

	return string(printed)
}

func TestWhatIsWrongWithAKubeconfigIsPrinted(t *testing.T) {
	t.Setenv("KUBECONFIG", "")

	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte(`
clusters:
  - {name: a, cluster: {server: "https://127.0.0.1:1"}}
  - {name: b, cluster: {server: "https://127.0.0.1:1", certificate-authority: "\e[2Jca.pem"}}
contexts: [{name: escape, context: {cluster: b}}, {name: plugin, context: {cluster: a, user: plugin}}]
current-context: escape
users: [{name: plugin, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: no-such-plugin}}}]
`), 0o600))

	printed := execute(t, "run", "--kubeconfig", path)
	assert.Contains(t, printed, "/[2Jca.pem")
	assert.NotContains(t, printed, "\x1b")

	assert.Contains(t, execute(t, "run", "--kubeconfig", path, "--kube-context", "plugin"), `plugin that cannot be run: exec: "no-such-plugin"`)
	assert.Contains(t, execute(t, "run", "--kube-context", "plugin"), "--kube-context needs a kubeconfig")
}
