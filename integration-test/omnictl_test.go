// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// omnictlEnviron is that of a user with the real omnictl on PATH.
func omnictlEnviron(t *testing.T, more ...string) []string {
	t.Helper()

	path, err := process.Find("omnictl")
	require.NoError(t, err)

	return append(more, "PATH="+filepath.Dir(path))
}

func omnictlKeyEnviron(t *testing.T, endpoint string, key sandbox.Key) []string {
	t.Helper()

	return omnictlEnviron(t, "OMNI_ENDPOINT="+endpoint, "OMNI_SERVICE_ACCOUNT_KEY="+key.Encoded)
}

// omnictlLogin writes the config and the key file of a Reader who has logged in. Of its contexts, "prod" is good and the current one has no URL.
func omnictlLogin(t *testing.T, env *harness.Env) []string {
	t.Helper()

	// The client takes only a short-lived key for a user's.
	account, err := serviceaccount.Decode(env.NewKey(sandbox.RoleReader, 4*time.Hour).Encoded)
	require.NoError(t, err)

	armored, err := account.Key.Armor()
	require.NoError(t, err)

	keyFile := env.WriteFile("prod-user@example.com.pgp", armored)
	config := env.WriteFile("omniconfig", fmt.Sprintf(`context: other
contexts:
  other: {url: <placeholder_url>}
  prod: {url: %q, auth: {siderov1: {identity: user@example.com}}}
`, env.Endpoint))

	return omnictlEnviron(t, "OMNICONFIG="+config, "SIDEROV1_KEYS_DIR="+filepath.Dir(keyFile))
}

func omnictlOutput(t *testing.T, env *harness.Env, args ...string) string {
	t.Helper()

	result := env.Exec(append([]string{"omnictl"}, args...)...)
	require.Zero(t, result.ExitCode, result.Stderr)

	return result.Stdout
}

func TestOmnictlShowsOurTypes(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Run(tenPorts)

	a, b := env.RequestMachines("a-control-planes", 1)[0], env.RequestMachines("b-control-planes", 1)[0]
	endpoint := env.WaitEndpoints(a)[0].String()

	for _, id := range []string{a, b} {
		env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced))
	}

	env.Environ = omnictlKeyEnviron(t, env.Endpoint, env.NewKey(sandbox.RoleReader, 0))

	// A real Omni may have other providers with exposures.
	ours := "." + string(env.Provider)

	table := omnictlOutput(t, env, "get", "kubespanexposures"+ours)
	assert.Regexp(t, `ID +VERSION +SET +POOL +ENDPOINT +PHASE +REASON`, table)
	assert.Regexp(t, `KubeSpanExposure +`+a+` +\d+ +a-control-planes +public +`+endpoint+` +Announced +\w+`, table)
	assert.Contains(t, table, b)

	assert.Regexp(t, `udp-520\d\d +\d+ +`+a+` +a-control-planes +public +LoadBalancer +`+endpoint, omnictlOutput(t, env, "--id", string(env.Provider), "get", "claims"))
	assert.Contains(t, omnictlOutput(t, env, "get", "kse"+ours, a, "-o", "yaml"), "- "+endpoint)

	var selected struct {
		Metadata struct{ ID string }
		Spec     struct{ Endpoints []string }
	}

	require.NoError(t, json.Unmarshal([]byte(omnictlOutput(t, env, "get", "exposures"+ours, "-l", resources.LabelMachineSet+"=a-control-planes", "-o", "json")), &selected))
	assert.Equal(t, a, selected.Metadata.ID)
	assert.Equal(t, []string{endpoint}, selected.Spec.Endpoints)

	refused := env.Exec("omnictl", "delete", "exposure"+ours, a)
	assert.Equal(t, 1, refused.ExitCode)
	assert.Contains(t, refused.Stderr, "PermissionDenied")

	watch := env.Start("omnictl", "get", "exposures"+ours, "-w")
	watch.WaitLog(b)

	added, _ := env.Scale("a-control-planes", 2)
	watch.WaitLog(added[0])
	require.NoError(t, watch.Signal(os.Interrupt))
	assert.Zero(t, watch.Wait(), "omnictl ends a watch cleanly on an interrupt")

	env.Environ = omnictlKeyEnviron(t, env.Endpoint, env.ProviderKey)
	assert.Contains(t, omnictlOutput(t, env, "get", "allocatedendpoints"), endpoint)
}

func TestOmnictlListsAllProviders(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Environ = omnictlKeyEnviron(t, env.Endpoint, env.NewKey(sandbox.RoleReader, 0))

	for _, provider := range []resources.Provider{"east", "west"} {
		require.NoError(t, provider.Register())
		require.NoError(t, env.StandIn.SeedMachine(t.Context(), sandbox.RequestSet{ID: "set", ProviderID: string(provider)}, "in-"+string(provider), ""))
		require.NoError(t, env.State.Create(t.Context(), resources.NewKubeSpanExposure(provider, "in-"+string(provider))))
		require.NoError(t, env.State.Create(t.Context(), resources.NewAllocatedEndpoint(provider, "udp-52000")))
	}

	assert.Regexp(t, `^NAMESPACE .*\ninfra-provider:east +KubeSpanExposure +in-east .*\ninfra-provider:west +KubeSpanExposure +in-west .*\n$`,
		omnictlOutput(t, env, "get", "kubespanexposures"))
	assert.Equal(t, 2, strings.Count(omnictlOutput(t, env, "get", "claims"), "udp-52000"))
	assert.NotContains(t, omnictlOutput(t, env, "get", "exposures.east"), "in-west")

	for _, id := range []string{"in-east", "in-west"} {
		assert.Contains(t, omnictlOutput(t, env, "get", "exposure", id, "-o", "yaml"), "id: "+id)
	}

	assert.Contains(t, env.Exec("omnictl", "get", "exposure", "absent").Stderr, "NotFound")
	assert.Contains(t, env.Exec("omnictl", "get", "claim", "udp-52000").Stderr, "several providers have")

	watch := env.Start("omnictl", "get", "exposures", "-w")
	watch.WaitLog("in-east")
	watch.WaitLog("in-west")
	require.NoError(t, env.State.Create(t.Context(), resources.NewKubeSpanExposure("west", "later")))
	watch.WaitLog("later")
}

func TestOmnictlUsesTheUsersContext(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t, harness.WithProviderID("hosted"))
	env.Run(tenPorts)

	id := env.RequestMachines("prod-control-planes", 1)[0]
	env.WaitExposure(id)

	env.Environ = omnictlLogin(t, env)
	configFile := strings.TrimPrefix(env.Environ[0], "OMNICONFIG=")

	before, err := os.ReadFile(configFile)
	require.NoError(t, err)

	assert.Contains(t, omnictlOutput(t, env, "--context", "prod", "get", "kubespanexposures"), id)
	assert.Contains(t, omnictlOutput(t, env, "get", "machinerequestsets", "--context=prod"), "prod-control-planes")
	assert.Contains(t, omnictlOutput(t, env, "config", "contexts"), env.Endpoint)

	unset := env.Exec("omnictl", "get", "kubespanexposures")
	assert.Equal(t, 1, unset.ExitCode)
	assert.Contains(t, unset.Stderr, `context "other" has not been configured`, "in omnictl's own words")

	after, err := os.ReadFile(configFile)
	require.NoError(t, err)
	assert.Equal(t, string(before), string(after))
}

func TestOmnictlKeepsItsArgumentsExitCodeAndSignals(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	// In place of omnictl, a script that tells what it was given.
	script := env.WriteFile("omnictl", `#!/bin/sh
printf '[%s]' "$@" "$OMNI_ENDPOINT"
case "$*" in *-w) exec sleep 600 ;; esac
exit 7
`)
	require.NoError(t, os.Chmod(script, 0o700))

	env.Environ = []string{"PATH=" + filepath.Dir(script) + ":" + os.Getenv("PATH"), "OMNI_ENDPOINT=" + env.Endpoint}

	for _, args := range [][]string{
		{"kubeconfig", "-c", "two words", ""}, {"talosconfig"}, {"config", "info"}, {"serviceaccount", "create", "claims"}, {"get", "clusters"}, {"--help"},
	} {
		result := env.Exec(append([]string{"omnictl"}, args...)...)
		assert.Equal(t, harness.Result{Stdout: "[" + strings.Join(slices.Concat(args, []string{env.Endpoint}), "][") + "]", ExitCode: 7}, result)
	}

	through := env.Exec("omnictl", "get", "claims")
	assert.Equal(t, 7, through.ExitCode)
	assert.Contains(t, through.Stdout, "[get][claims][grpc://127.0.0.1:")
	assert.NotContains(t, through.Stdout, env.Endpoint+"]")

	for resourceType, want := range map[string]int{"clusters": -1, "claims": 128 + int(syscall.SIGTERM)} {
		watch := env.Start("omnictl", "get", resourceType, "-w")
		watch.WaitLog("[-w]")
		require.NoError(t, watch.Signal(syscall.SIGTERM))
		assert.Equal(t, want, watch.Wait(), resourceType)
	}

	env.Environ = []string{"PATH=" + t.TempDir()}
	missing := env.Exec("omnictl", "config", "info")
	assert.Equal(t, 1, missing.ExitCode)
	assert.Contains(t, missing.Stderr, "put it on PATH")
}
