// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package process_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

func TestChildDiesWithItsParent(t *testing.T) {
	const logEnv = "PROCESS_TEST_CHILD_LOG"

	// The test runs itself again as the parent, which exits without stopping its child.
	if log := os.Getenv(logEnv); log != "" {
		child, err := process.Start(exec.Command("sleep", "120"), log)
		require.NoError(t, err)
		fmt.Print(child.PID())
		os.Exit(0)
	}

	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), logEnv+"="+filepath.Join(t.TempDir(), "log"))

	pid, err := parent.Output()
	require.NoError(t, err)
	require.Regexp(t, `^\d+$`, string(pid))

	// In a container nobody may collect the orphan, so a zombie counts as dead.
	assert.Eventually(t, func() bool {
		stat, err := os.ReadFile("/proc/" + string(pid) + "/stat")

		return err != nil || strings.Contains(string(stat), ") Z ")
	}, time.Minute, 10*time.Millisecond)
}

func TestFindPrefersPathToTheToolsFolder(t *testing.T) {
	root, path := t.TempDir(), t.TempDir()
	installed, onPath := filepath.Join(root, ".tools", "bin", "etcd"), filepath.Join(path, "etcd")
	below := filepath.Join(root, "some", "package")

	require.NoError(t, os.MkdirAll(filepath.Dir(installed), 0o755))
	require.NoError(t, os.MkdirAll(below, 0o755))

	t.Chdir(below)
	t.Setenv("PATH", path)

	for _, file := range []string{installed, onPath} {
		require.NoError(t, os.WriteFile(file, nil, 0o755))

		found, err := process.Find("etcd")
		require.NoError(t, err)
		assert.Equal(t, file, found)
	}
}
