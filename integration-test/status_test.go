// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestStatusWithTheProviderKeySaysWhatItCannotSee(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.New(t))
	id := u.hosted("10.42.0.7")
	u.keyFile = u.ProviderKeyFile

	got := u.report()
	require.Len(t, got.Machines, 1)
	assert.Equal(t, report.StateUnknown, got.Machines[0].State)

	for _, link := range got.Machines[0].Links[6:] {
		assert.Equal(t, resources.LinkUnknown, link.State)
		assert.Equal(t, report.ReasonAccessDenied, link.Reason)
		assert.Contains(t, link.Cure, "Reader")
	}

	text := u.text(id)
	assert.Contains(t, text, "First unknown link: PatchApplied (AccessDenied)")
	assert.Contains(t, text, "kubespan:\n          enabled: true", "the workers' patch")
	assert.Contains(t, text, `"enable KubeSpan" button`)

	hidden := u.Exec(u.args("--wait")...)
	assert.Equal(t, 3, hidden.ExitCode)
	assert.Contains(t, hidden.Stderr, "PeersUp cannot be seen")

	u.seesHold(id, resources.LinkPatchWritten)
}

func TestStatusWatchesAndWaits(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.New(t))

	// All start before there is a machine, and so before there is a provider to find.
	set := []string{"--machine-set", "prod-control-planes"}
	table, stream := u.Start(u.args(append(set, "-w")...)...), u.Start(u.args(append(set, "-w", "-o", "json")...)...)
	waiting := u.Start(u.args(append(set, "--wait=address")...)...)

	table.WaitLog("No machine requests.")
	stream.WaitLog(`"machines":[]`)
	waiting.WaitLog("no machine to wait for yet")

	u.Embed(exposeAll)
	id := u.RequestMachines("prod-control-planes", 1)[0]

	table.WaitLog("WaitingForAddress")
	waiting.WaitLog(id + " is at Address: WaitingForAddress")

	var late harness.Result

	withGrowingLimit(u.Env, func(timeout time.Duration) bool {
		late = u.Exec(u.args(id, "--wait=PatchWritten", "--timeout", timeout.String())...)

		return late.ExitCode == 2
	})
	assert.Regexp(t, `Timed out after \d+s waiting for PatchWritten: 0 of 1 machines`, late.Stderr)
	assert.Contains(t, late.Stdout, "First broken link: Address")
	require.True(t, waiting.Running())

	u.SetIngress(id, "203.0.113.10")
	assert.Zero(t, waiting.Wait())
	table.WaitLog("203.0.113.10:52000")
	stream.WaitLog("203.0.113.10:52000")

	u.DeleteSet("prod-control-planes")
	table.WaitLog(" gone ")
	table.Stop()
	stream.Stop()

	for line := range strings.Lines(stream.Logs()) {
		require.NoError(t, json.Unmarshal([]byte(line), new(report.Report)))
	}

	assert.NotContains(t, table.Logs()+waiting.Logs(), "\x1b", "no escapes off a terminal")
}

func TestStatusWaitDoesNotPassOffAnOldReportAsNew(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	interrupted, watch := u.Start(u.args("--wait")...), u.Start(u.args("-w")...)

	interrupted.WaitLog("no machine to wait for yet")
	watch.WaitLog("No machine requests.")

	u.StandIn.Stop()
	watch.WaitLog("what is shown may be old")
	interrupted.WaitLog("Waiting for Omni")
	require.NoError(t, interrupted.Signal(os.Interrupt))
	assert.Equal(t, 1, interrupted.Wait())

	for _, args := range [][]string{nil, {"--wait", "--timeout", "1s"}} {
		result := u.Exec(u.args(args...)...)
		assert.Equal(t, 1, result.ExitCode)
		assert.Empty(t, result.Stdout)
		assert.Contains(t, result.Stderr, "Omni")
	}

	u.StandIn.Resume()
	watch.WaitLog("Omni answers again")
}

func TestStatusUsesTheOmnictlContextAndRefusesBadInput(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t, harness.WithProviderID("hosted")))
	id := u.hosted("10.42.0.7")
	u.set(statusGuest(id))

	nothing := u.Exec("status")
	assert.Equal(t, 1, nothing.ExitCode)
	assert.Contains(t, nothing.Stderr, "OMNI_SERVICE_ACCOUNT_KEY, or set up omnictl")

	u.Environ = omnictlLogin(t, u.Env)
	writes := u.Settle()

	result := u.Exec("status", "--context", "prod", statusGuest(id).UUID)
	assert.Zero(t, result.ExitCode, result.Stderr)
	assert.Regexp(t, `PatchApplied +ok`, result.Stdout)
	assert.Equal(t, writes, u.Writes())

	for want, args := range map[string][]string{
		`context "other" of`:        {"status"},
		`has no context "missing"`:  {"status", "--context", "missing"},
		"are both given":            u.args("--context", "prod"),
		`no machine "typo"`:         u.args("typo"),
		`no machine in a set "x"`:   u.args("--machine-set", "x"),
		"use table, json or yaml":   u.args("-o", "wide"),
		"the links are Selected":    u.args("--wait=soon"),
		"write --wait=PatchWritten": u.args("--wait", "patch-written"),
		"write --wait=PatchApplied": u.args("--wait", "--peers=false"),
		"leave one out":             u.args("--wait", "-w"),
		"goes with --wait":          u.args("--timeout", "1m"),
		"is negative":               u.args("--wait", "--timeout=-1s"),
	} {
		result = u.Exec(args...)
		assert.Equal(t, 1, result.ExitCode, want)
		assert.Contains(t, result.Stderr, want)
	}
}

func TestStatusOfOneCluster(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	u := newStatusUser(t, env)

	env.Embed("pools: {r: {type: Static, ports: 52000-52009, address: 203.0.113.1}}\nexpose: [{machineSet: prod-control-planes}]")

	for set, cluster := range map[string]string{"prod-control-planes": "prod", "prod-workers": "prod", "prod-eu-workers": "prod-eu"} {
		env.RequestMachines(set, 1)
		addMachineSet(t, env, cluster, set)
	}

	shown := u.report("--cluster", "prod", "--wait=PatchWritten").Machines
	require.Len(t, shown, 2, "the workers are shown, and not waited for")
	assert.Equal(t, []string{"prod-control-planes", "prod-workers"}, []string{shown[0].MachineSet, shown[1].MachineSet})

	absent := env.Exec(u.args("--cluster", "dev")...)
	assert.Equal(t, 1, absent.ExitCode)
	assert.Contains(t, absent.Stderr, `in a cluster "dev"`)
}
