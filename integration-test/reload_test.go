// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

const (
	metricsReloaded = "config_last_reload_successful"

	reloadPools = `pools:
  default: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
  tenant: {ports: 53000-53009, loadBalancer: metallb, address: 203.0.113.20, share: pool}
`
	reloadTenant = reloadPools + "expose: [{machineSet: tenant, pool: tenant}]\n"
)

func TestReloadOnSIGHUP(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	target := runProbed(t, env, reloadPools, "--expose", "flag-*")

	env.WaitEndpoints(env.RequestMachines("flag-a", 1)[0], "203.0.113.10:52000")
	target.wait(map[string]float64{metricsReloaded: 1, "time_to_announce_seconds_count": 1})

	tenant := env.RequestMachines("tenant", 1)[0]

	assert.Regexp(t, `not reloaded.*\.yaml:4: .*tenat.*tenant`, target.TryReload(strings.Replace(reloadTenant, "pool: tenant", "pool: tenat", 1)))
	assert.Contains(t, target.TryReload("# nothing yet\n"), "is empty")
	target.wait(map[string]float64{metricsReloaded: 0, "ready": 1})

	assert.Contains(t, target.TryReload("# a comment\n"+reloadPools), "unchanged")
	target.wait(map[string]float64{metricsReloaded: 1})
	assert.NotContains(t, target.Logs(), "restarting")

	target.Reload(reloadTenant)
	env.WaitEndpoints(tenant, "203.0.113.20:53000")
	env.WaitEndpoints(env.RequestMachines("flag-b", 1)[0], "203.0.113.10:52001")
	target.wait(map[string]float64{"time_to_announce_seconds_count": 3, metricsRestarts: 0, metricsErrors: 0})
	target.Stop()
}

func TestReloadFollowsAWatchedFile(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	target := runProbed(t, env, reloadPools, "--watch-config")
	tenant := env.RequestMachines("tenant", 1)[0]

	assert.Contains(t, target.WaitReload(func() { require.NoError(t, os.Remove(target.ConfigFile())) }), "no such file")
	target.wait(map[string]float64{metricsReloaded: 0, "ready": 1})

	file, err := os.Create(target.ConfigFile())
	require.NoError(t, err)
	target.WaitLog("is empty")

	assert.Contains(t, target.WaitReload(func() {
		_, err = file.WriteString(reloadTenant)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}), "config reloaded")

	env.WaitEndpoints(tenant, "203.0.113.20:53000")
	target.wait(map[string]float64{metricsReloaded: 1})

	assert.Contains(t, env.Exec(env.Args("run", "", "--watch-config")...).Stderr, "give --config")
}

func TestReloadKeepsTheLeaseAndReachesAStandby(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	leader := runProbed(t, env, reloadPools, "--leader-elect", "--lease-seconds=3600")
	leader.waitReady()
	leader.waitMetric("leader", 1)

	standby := runProbed(t, env, reloadPools, "--leader-elect", shortLease)
	standby.waitReady()

	// Nobody takes these, and the last counts.
	standby.Reload(strings.Replace(reloadTenant, "53000-", "53005-", 1))
	standby.Reload(reloadTenant)

	leader.Reload(reloadPools + "expose: [{machineSet: first}]\n")
	env.WaitEndpoints(env.RequestMachines("first", 1)[0], "203.0.113.10:52000")
	assert.Equal(t, 1, strings.Count(strings.ToLower(leader.Logs()), "acquired lease"))

	tenant := env.RequestMachines("tenant", 1)[0]

	leader.Stop()
	env.WaitEndpoints(tenant, "203.0.113.20:53000")
	assert.NotContains(t, standby.Logs(), "restarting")
}

func TestReloadThatNeedsKubernetes(t *testing.T) {
	t.Parallel()

	// Each has an Omni of its own, as one with Kubernetes and one without are two installations.
	start := func(flags ...string) (*harness.Env, *harness.Process) {
		env := harness.NewStandIn(t)
		env.Environ = []string{"KUBECONFIG=" + env.KubeconfigFile}

		return env, env.Run("pools: {default: {type: Static, ports: 1000-1009, advertise: 203.0.113.1}}", append(flags, "--kubeconfig-file=")...)
	}

	_, without := start()
	assert.Contains(t, without.TryReload(reloadTenant), "restart it")

	env, with := start("--require-kubernetes")
	with.Reload(reloadTenant)
	env.WaitEndpoints(env.RequestMachines("tenant", 1)[0], "203.0.113.20:53000")
}

func TestSIGHUPDoesNotEndTheProcess(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.StandIn.Stop()

	// Both are still waiting for Omni.
	withoutFile, withFile := env.Run("", "--leader-elect"), env.Run(reloadPools, "--leader-elect")

	withoutFile.WaitLog("starting")
	require.NoError(t, withoutFile.Signal(syscall.SIGHUP))
	withoutFile.WaitLog("no config file to reload")
	withoutFile.Stop()

	withFile.Reload(reloadTenant)
	env.StandIn.Resume()
	env.WaitEndpoints(env.RequestMachines("tenant", 1)[0], "203.0.113.20:53000")
}
