// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

func TestEmbeddedInAProvider(t *testing.T) {
	t.Parallel()

	binary := buildExampleProvider(t)
	env := harness.New(t, harness.WithProviderID("example"))

	env.VMProvider.Close()

	var provider *os.Process

	// start returns a function that stops the provider and returns its log.
	start := func(flags ...string) func() string {
		log := filepath.Join(t.TempDir(), "provider.log")
		cmd := exec.CommandContext(t.Context(), binary, slices.Concat([]string{"--omni-api-endpoint", env.Endpoint}, env.KubeFlags(), flags)...)
		cmd.Env = []string{"OMNI_SERVICE_ACCOUNT_KEY=" + env.ProviderKey.Encoded}

		child, err := process.Start(cmd, log)
		require.NoError(t, err)

		provider = cmd.Process

		read := func() string {
			text, err := os.ReadFile(log)
			require.NoError(t, err)

			return string(text)
		}

		t.Cleanup(func() {
			if child.Stop(); t.Failed() {
				t.Log(read())
			}
		})

		return func() string {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			env.WaitTrue("the provider to end", func() bool { return child.Err() != nil })
			require.Zero(t, cmd.ProcessState.ExitCode())

			return read()
		}
	}

	stop := start()
	first := env.RequestMachines("prod-control-planes", 1)[0]

	stop()
	assert.Empty(t, env.Exposures(), "without the flag it is a plain provider")
	assert.Empty(t, env.KubeProxy.Calls())

	stop = start("--kubespan-config", env.WriteFile("kubespan.yaml", tenPorts))
	added, _ := env.Scale("prod-control-planes", 2)
	machines := []string{first, added[0]}

	for _, id := range machines {
		env.WaitEndpoints(id, fmt.Sprintf("203.0.113.10:%d", env.WaitService(id).Spec.Ports[0].Port))
	}

	status, err := safe.StateGetByID[*infra.ProviderStatus](t.Context(), env.State, "example")
	require.NoError(t, err)
	assert.JSONEq(t, `{"type": "object", "properties": {"kubespan": `+config.ProviderDataSchema+`}}`, status.TypedSpec().Value.Schema)

	env.WriteFile("kubespan.yaml", tenPorts+"kubespan: {mtu: 1320}\n")
	require.NoError(t, provider.Signal(syscall.SIGHUP))
	env.WaitPatch(first, func(patch string) bool { return strings.Contains(patch, "1320") })

	env.DeleteSet("prod-control-planes")

	for _, id := range machines {
		env.WaitReleased(id)
	}

	assert.Contains(t, stop(), "VM stopped")
}

// buildExampleProvider builds the example as a module of its own, from which Go lets it import no internal package.
// That module needs what this one needs, in the same versions, so the build is offline and comes from the build cache.
func buildExampleProvider(t *testing.T) string {
	const module = "github.com/omni-kubespan/omni-kubespan"

	root, err := filepath.Abs("..")
	require.NoError(t, err)

	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples", "provider"))))

	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}

	build := []string{"build", "-ldflags=-w", "-o", "provider"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build = append(build, "-race")
	}

	for _, args := range [][]string{{"mod", "edit", "-module=example.com/provider", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + root}, build} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")

		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "go %s\n%s", strings.Join(args, " "), output)
	}

	return filepath.Join(dir, "provider")
}
