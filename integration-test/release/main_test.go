// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build release

// Package release_test makes a release with the real make targets, installs it outside the checkout, and runs it.
package release_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

const (
	module = "github.com/omni-kubespan/omni-kubespan"
	tag    = "v0.0.1-test"
)

var allPlatforms = flag.Bool("all-platforms", false, "build for every platform of a release, not only for this one")

// run returns a command's standard output.
func run(t *testing.T, dir string, environ []string, name string, args ...string) string {
	t.Helper()

	var stdout, stderr bytes.Buffer

	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), environ...)

	require.NoError(t, cmd.Run(), "%s %v:\n%s%s", name, args, &stdout, &stderr)

	return strings.TrimSpace(stdout.String())
}

// taggedCopy returns a new git repository that holds the working tree, uncommitted changes included, under the tag.
func taggedCopy(t *testing.T) string {
	t.Helper()

	dir := t.TempDir()

	for name := range strings.SplitSeq(run(t, "../..", nil, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		info, err := os.Stat(filepath.Join("../..", name))
		if os.IsNotExist(err) || name == "" {
			continue
		}

		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), readFile(t, "../..", name), info.Mode()))
	}

	for _, args := range [][]string{
		{"init"},
		{"add", "--all"},
		{"-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Release"},
		{"tag", tag},
		// goreleaser reads the project's name from it. Nothing connects there.
		{"remote", "add", "origin", "https://" + module},
	} {
		run(t, dir, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}, "git", args...)
	}

	return dir
}

// toolEnviron lets a copy use the checkout's tool, and keeps the flags of a make that runs the tests from it.
func toolEnviron(t *testing.T, tool string) []string {
	t.Helper()

	path, err := process.Find(tool)
	require.NoError(t, err)

	return []string{"PATH=" + os.Getenv("PATH") + string(os.PathListSeparator) + filepath.Dir(path), "MAKEFLAGS=", "TAG=" + tag, "GIT_ALLOW_PROTOCOL=file"}
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()

	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)

	return data
}

// runMainJob takes an installed binary through provisioning and deletion, with a config file.
func runMainJob(t *testing.T, binary string) {
	t.Helper()

	dir := t.TempDir()
	assert.Contains(t, run(t, dir, nil, binary, "version"), fmt.Sprintf("omni-kubespan %s (", tag))
	assert.Contains(t, run(t, dir, nil, binary, "version"), runtime.GOOS+"/"+runtime.GOARCH)

	env := harness.NewStandIn(t, harness.WithOwnKube(kubeserver.Options{}))

	cmd := exec.Command(binary, env.Args("run", `expose: [{machineSet: "*-control-planes"}]`)...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}

	controller, err := process.Start(cmd, filepath.Join(dir, "log"))
	require.NoError(t, err)

	t.Cleanup(func() {
		assert.NoError(t, controller.Err())
		controller.Stop()

		if t.Failed() {
			t.Log(controller.Tail())
		}
	})

	for _, id := range env.RequestMachines("prod-control-planes", 2) {
		service := env.SetIngress(id, "203.0.113.10")
		env.WaitEndpoints(id, fmt.Sprintf("203.0.113.10:%d", service.Spec.Ports[0].Port))
	}

	env.WaitReleased(env.DeleteOneMachine("prod-control-planes"))
	assert.Len(t, env.Services(), 1)
}
