// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const renumbered = "address [203.0.113.10] to [203.0.113.20]"

// movesConfig has the pool public at an address, and pools that have no room for three machines.
func movesConfig(address, rules string) string {
	return fmt.Sprintf(`
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: %s, share: pool}
  small: {type: Static, ports: 53000-53001, address: 198.51.100.1}
  theirs: {type: External}
  private: {ports: 54000-54009, machineSets: [other]}
expose: [%s]
`, address, rules)
}

var movesBefore = movesConfig("203.0.113.10", "{machineSet: '*', pool: public}")

// runningMachines returns once their links hold, under a controller that runs with movesBefore.
func runningMachines(env *harness.Env, set string, count int) []string {
	ids := env.RequestMachines(set, count)

	for i, id := range ids {
		env.AddVMPod(id, fmt.Sprintf("10.42.%d.%d", count, i+1))
		env.SetIngress(id, "203.0.113.10")
		env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool {
			return len(spec.Endpoints) > 0 && !slices.ContainsFunc(spec.Links, func(link resources.Link) bool { return link.State == resources.LinkBroken })
		})
	}

	slices.Sort(ids)

	return ids
}

func TestCheckAndDryRunSayWhoWouldMove(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	instance := env.Embed(movesBefore + "kubespan: {endpoints: all}")
	ids, single := runningMachines(env, "prod", 3), runningMachines(env, "dev", 1)[0]
	all := strings.Join(ids, ", ")

	env.Settle()
	instance.Stop()

	writes, following := env.Writes(), movesConfig("203.0.113.20", "{machineSet: '*', pool: public, running: follow}")
	check := func(rules string) string { return checkRun(t, env, movesConfig("203.0.113.10", rules)) }

	checkSays(t, checkRun(t, env, movesBefore), "ok", "moves", "no running machine")
	checkSays(t, checkRun(t, env, strings.Replace(movesBefore, ".10", ".20", 1)), "warn", "moves", all, "held back", renumbered, "running: follow")

	out := checkRun(t, env, following)
	checkSays(t, out, "warn", "moves", all, "would follow, one at a time", renumbered)
	checkSays(t, out, "warn", "moves", single, renumbered, "only machine of its set", "for minutes")

	out = check("{machineSet: prod, pool: small, running: follow}, {machineSet: dev, pool: theirs, running: follow}")
	checkSays(t, out, "warn", "moves", ids[1], "would follow", "pool public to small")
	checkSays(t, out, "FAIL", "moves", ids[2], "cannot move", "53000-53001")
	checkSays(t, out, "FAIL", "moves", single, "cannot move", "no Service in the namespace")

	out = check(fmt.Sprintf("{machine: %s, expose: false, running: follow}, {machine: %s, pool: public, ports: 52009, running: follow}, {machine: typo, expose: false}, "+
		"{machineSet: dev, expose: false}, {machineSet: prod, pool: public}", ids[0], sandbox.MachineUUID(ids[1])))
	checkSays(t, out, "warn", "moves", ids[0]+": would follow", "release")
	checkSays(t, out, "warn", "moves", ids[1]+": would follow", "to 52009")
	checkSays(t, out, "warn", "moves", single+": held back: release")
	checkSays(t, out, "warn", "machines", `"typo" matches none`)
	assert.NotContains(t, out, ids[2])

	checkSays(t, check("{machineSet: '*', pool: private, running: follow}"), "FAIL", "moves", all, "cannot move", "private")
	checkSays(t, checkRun(t, env, movesConfig("203.0.113.10", "{machineSet: '*', pool: public, running: follow}")+"kubespan: {endpoints: stable}"),
		"warn", "moves", all, "kubespan.endpoints to stable")
	assert.Equal(t, writes, env.Writes())

	dry := startDryRun(t, env, following, false)

	for _, id := range append(ids, single) {
		env.WaitTrue("the dry run to name "+id, func() bool {
			return slices.ContainsFunc(strings.Split(dry.instance.Logs(), "\n"), func(line string) bool {
				return strings.Contains(line, `"move changed"`) && strings.Contains(line, id) && strings.Contains(line, renumbered)
			})
		})
	}

	dry.finish()
}

func TestStatusShowsAMoveAndCleanupRemovesIt(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	user, instance := newStatusUser(t, env), env.Embed(movesBefore)
	ids := runningMachines(env, "prod", 3)

	// The load balancer never assigns the new address.
	slowly := movesConfig("203.0.113.20", "{machineSet: prod, pool: public, running: follow}")
	instance.Reload(slowly)
	env.WaitTrue("a closed Service", func() bool {
		return slices.ContainsFunc(user.report().Machines, func(m report.Machine) bool {
			return m.Reason == resources.ReasonMoving || m.Reason == resources.ReasonWaitingForAddress
		})
	})

	out := checkRun(t, env, slowly)
	checkSays(t, out, "warn", "moves", "a move is under way in prod")
	assert.NotContains(t, out, "cannot move")

	instance.Reload(movesConfig("203.0.113.20", "{machineSet: prod, pool: public, running: follow, pause: 100ms}"))

	var moves []report.Move

	env.WaitTrue("a stalled move", func() bool {
		moves = user.report().Moves

		return len(moves) == 1 && moves[0].Reason == resources.ReasonMoveStalled && len(moves[0].Waiting) == 2
	})

	assert.ElementsMatch(t, ids, append(moves[0].Waiting, moves[0].Moving))
	assert.Equal(t, renumbered, moves[0].Change)
	assert.Regexp(t, `prod +MoveStalled +`+moves[0].Moving+` +20\S+Z +`+moves[0].Waiting[0], user.text())
	assert.Len(t, user.report(moves[0].Waiting[0]).Moves, 1)

	withGrowingLimit(env, func(limit time.Duration) bool {
		result := env.Exec(user.args("--wait=Selected", "--timeout", limit.String())...)

		return result.ExitCode == 2 && strings.Contains(result.Stderr, "the move in prod is not over")
	})

	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--disable-kubespan", "--quiet-period=1m"), "`expose: false` and `running: follow`")
	instance.Stop()

	cleanupRun(t, env, 0, "--yes", "--disable-kubespan")
	assert.Empty(t, cleanupLeft(t, env))
}

func TestAReleasedMachineIsFineAndKeepsKubeSpanThroughCleanup(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	user, instance := newStatusUser(t, env), env.Embed(movesBefore)
	ids := runningMachines(env, "prod", 2)

	instance.Reload(movesConfig("203.0.113.10", "{machineSet: prod, expose: false, running: follow, pause: 100ms}"))

	got := user.report("--machine-set", "prod", "--wait=PatchApplied", "--timeout", "80s")
	assert.Empty(t, got.Moves)
	require.Len(t, got.Machines, 2)

	for _, m := range got.Machines {
		assert.Equal(t, report.StateReleased, m.State)
		assert.Empty(t, m.Reason)
	}

	instance.Stop()
	assert.Contains(t, cleanupRun(t, env, 1, "--yes"), "also enable KubeSpan")
	cleanupRun(t, env, 0, "--yes", "--omni-operator-key-file", env.OperatorKeyFile)
	assert.Empty(t, cleanupLeft(t, env))
	assert.Len(t, cleanupPatches(t, env, omni.LabelMachine, sandbox.MachineUUID(ids[0])), 1)
}

func TestStatusWaitsForNoDeniedMachine(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	user, ids := newStatusUser(t, env), env.RequestMachines("prod", 2)

	env.RequestMachines("old", 1)
	env.Embed(movesConfig("203.0.113.10", "{machine: "+ids[0]+", expose: false}, {machineSet: old, expose: false}, {machineSet: '*', pool: small}"))

	for set, want := range map[string]int{"prod": 2, "old": 1} {
		assert.Len(t, user.report("--machine-set", set, "--wait=PatchWritten", "--timeout", "80s").Machines, want)
	}

	assert.Equal(t, report.ReasonDenied, user.report(ids[0]).Machines[0].Reason)
}

func TestCheckSaysThatAnAPIServerEndpointWouldMoveOrGo(t *testing.T) {
	t.Parallel()

	const server = "apiServer: {sourceRanges: [192.0.2.0/24]"

	withRule := func(rule string) string {
		return movesConfig("203.0.113.10", "{machineSet: prod, pool: public, "+rule+"}")
	}

	// The machine gets no pod, so nothing is probed.
	env := harness.New(t)
	env.Embed(withRule(server + "}"))
	env.WaitEndpoints(env.RequestMachines("prod", 1)[0])
	harness.WaitResource(env.Omni, resources.NewAPIServerEndpoint(env.Provider, "prod"))

	checkSays(t, checkRun(t, env, withRule("running: follow, "+server+"}")), "ok", "moves", "no running machine")
	checkSays(t, checkRun(t, env, withRule("running: follow, "+server+", port: 443}")), "warn", "moves", "endpoint of prod: would follow: port 6443 to 443")
	checkSays(t, checkRun(t, env, movesConfig("203.0.113.10", "{machineSet: prod, expose: false, running: follow}")), "warn", "moves", "endpoint of prod: would follow: release")
}
