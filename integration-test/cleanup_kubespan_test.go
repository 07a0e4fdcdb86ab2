// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestCleanupKeepsKubeSpanThatAMachinesPatchEnables(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	kept, dropped := env.RequestMachines("kept", 1)[0], env.RequestMachines("dropped", 1)[0]

	cleanupExpose(env, tenPorts+"kubespan: {mtu: 1320, hideLocalEndpoints: true}", []string{kept, dropped})

	writes := env.Writes()

	assert.Contains(t, cleanupRun(t, env, 0), "with --yes it would be refused")
	assert.Contains(t, cleanupRun(t, env, 1, "--yes"), "the patches of kept also enable KubeSpan")
	assert.Equal(t, writes, env.Writes())

	assert.Contains(t, cleanupRun(t, env, 0, "--yes", "--machine-set", "dropped", "--disable-kubespan"), "KubeSpan goes off")
	assert.Empty(t, cleanupPatches(t, env, omni.LabelMachine, sandbox.MachineUUID(dropped)))

	t.Log(cleanupRun(t, env, 0, "--yes", "--omni-operator-key-file", env.OperatorKeyFile))
	assert.Empty(t, cleanupLeft(t, env))

	patches := cleanupPatches(t, env, omni.LabelMachine, sandbox.MachineUUID(kept))
	require.Len(t, patches, 1)
	assert.Empty(t, patches[0].Metadata().Owner())

	text, err := harness.PatchText(patches[0])
	require.NoError(t, err)
	assert.YAMLEq(t, "machine: {network: {kubespan: {enabled: true, mtu: 1320}}}", text, "without the filter, which would leave it no endpoint")
}

func TestCleanupIsNotFooledByLaggingReads(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("prod", 1)[0]

	env.StandIn.LagReads(time.Hour)

	instance := env.Embed(tenPorts)

	env.WaitEndpoints(id)
	instance.Stop()

	assert.Contains(t, cleanupRun(t, env, 1, "--yes"), "also enable KubeSpan")
	cleanupRun(t, env, 0, "--yes", "--disable-kubespan")
	assert.Empty(t, cleanupLeft(t, env))
}

func TestCleanupOfClusterPatchesAndLabels(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	operator := "--omni-operator-key-file=" + env.OperatorKeyFile

	prod, prodSet := cleanupCluster(t, env, "prod")
	dev, devSet := cleanupCluster(t, env, "dev")
	prodID, devID := env.RequestMachines(prodSet, 1)[0], env.RequestMachines(devSet, 1)[0]
	prodLabels, devLabels := omni.NewMachineLabels(sandbox.MachineUUID(prodID)), omni.NewMachineLabels(sandbox.MachineUUID(devID))

	instance := env.Embed(tenPorts, env.WithOperatorKey)

	for _, id := range []string{prodID, devID} {
		env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return spec.EnabledBy == resources.EnabledByCluster })
		env.WaitPatch(id, func(text string) bool { return !strings.Contains(text, "enabled") })
		harness.WaitResource(env.Omni, omni.NewMachineLabels(sandbox.MachineUUID(id)))
	}

	env.Settle()
	instance.Stop()

	_, err := safe.StateUpdateWithConflicts(t.Context(), env.State, prodLabels.Metadata(), func(labels *omni.MachineLabels) error {
		labels.Metadata().Labels().Set("rack", "7")

		return nil
	})
	require.NoError(t, err)

	before, err := harness.PatchText(cleanupPatches(t, env, omni.LabelCluster, prod)[0])
	require.NoError(t, err)

	assert.Contains(t, cleanupRun(t, env, 0), "Run again with --omni-operator-key-file")
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--disable-kubespan"), "only the operator key can remove")

	out := cleanupRun(t, env, 0, "--yes", operator, "--cluster", prod)
	t.Log(out)
	assert.Contains(t, out, "`omnictl cluster template sync` deletes it")
	assert.Contains(t, out, "enabled: true")
	assert.Empty(t, env.Claims(prodID))
	assert.Len(t, env.Claims(devID), 1)

	left := cleanupPatches(t, env, omni.LabelCluster, prod)
	require.Len(t, left, 1)
	assert.Empty(t, left[0].Metadata().Owner())
	assert.NotContains(t, left[0].Metadata().Annotations().Raw()["description"], "read-only")

	after, err := harness.PatchText(left[0])
	require.NoError(t, err)
	assert.Equal(t, before, after)

	users := harness.WaitResource(env.Omni, prodLabels, func(labels *omni.MachineLabels) bool { return labels.Metadata().Annotations().Empty() })
	assert.Equal(t, map[string]string{"rack": "7"}, users.Metadata().Labels().Raw())
	assert.Equal(t, env.Provider.ClusterPatchOwner(), cleanupPatches(t, env, omni.LabelCluster, dev)[0].Metadata().Owner())

	cleanupRun(t, env, 0, "--yes", operator, "--disable-kubespan")
	assert.Empty(t, cleanupLeft(t, env))
	assert.Empty(t, cleanupPatches(t, env, omni.LabelCluster, dev))
	assert.Len(t, cleanupPatches(t, env, omni.LabelCluster, prod), 1, "what was left is the user's, until the cluster is exposed again")
	env.WaitGone(devLabels.Metadata())

	env.Embed(tenPorts, env.WithOperatorKey)
	env.WaitExposure(prodID, func(spec *resources.KubeSpanExposureSpec) bool { return spec.EnabledBy == resources.EnabledByCluster })

	ours := cleanupPatches(t, env, omni.LabelCluster, prod)[0]
	assert.Equal(t, env.Provider.ClusterPatchOwner(), ours.Metadata().Owner())
	assert.Equal(t, left[0].Metadata().Created(), ours.Metadata().Created())
	assert.Equal(t, left[0].Metadata().Version().Next(), ours.Metadata().Version(), "one write, and no moment without it")
}

func TestCleanupLeavesTheClusterPatchToTheSetsThatStay(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	cluster, set := cleanupCluster(t, env, "prod")

	workers := omni.NewMachineSet(cluster + "-workers")
	workers.Metadata().Labels().Set(omni.LabelCluster, cluster)
	require.NoError(t, env.State.Create(t.Context(), workers))

	ids := append(env.RequestMachines(set, 1), env.RequestMachines(workers.Metadata().ID(), 1)...)
	flags := []string{"--omni-operator-key-file", env.OperatorKeyFile, "--yes", "--disable-kubespan", "--machine-set"}

	instance := env.Embed(tenPorts, env.WithOperatorKey)

	for _, id := range ids {
		env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return spec.EnabledBy == resources.EnabledByCluster })
	}

	env.Settle()
	instance.Stop()

	assert.Contains(t, cleanupRun(t, env, 0, append(flags, set)...), "is still exposed")
	assert.Len(t, cleanupPatches(t, env, omni.LabelCluster, cluster), 1)

	cleanupRun(t, env, 0, append(flags, workers.Metadata().ID())...)
	assert.Empty(t, cleanupPatches(t, env, omni.LabelCluster, cluster))
}

// planAPIServer gives no machine a backend address, so nothing is probed.
const planAPIServer = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: prod-control-planes
    apiServer: {address: 203.0.113.11, advertise: [api.example.net], sourceRanges: [192.0.2.0/24]}
kubespan: {enable: never}
`

func TestCleanupOfAnAPIServerEndpoint(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	id := env.RequestMachines("prod-control-planes", 1)[0]
	instance := env.Embed(planAPIServer)

	env.WaitEndpoints(id)
	harness.WaitResource(env.Omni, omni.NewConfigPatch(env.Provider.APIServerPatchID(id)))
	env.Settle()
	instance.Stop()

	before := cleanupLeft(t, env)
	require.Subset(t, before, []string{"APIServerEndpoints/prod-control-planes", "Services/apiserver-prod-control-planes"})

	assert.Contains(t, cleanupRun(t, env, 0, append(wrongOmniFlags(t, env), "--yes")...), "API server endpoint of prod-control-planes (orphan")
	assert.Equal(t, before, cleanupLeft(t, env))

	assert.Contains(t, cleanupRun(t, env, 0, "--yes", "--api-server"), "the API servers of prod-control-planes restart")
	assert.Equal(t, slices.DeleteFunc(before, func(left string) bool { return strings.Contains(strings.ToLower(left), "apiserver") }), cleanupLeft(t, env))
	assert.Empty(t, env.WaitExposure(id).TypedSpec().Warnings)

	cleanupRun(t, env, 0, "--yes")
	assert.Empty(t, cleanupLeft(t, env))
}

func TestCleanupKeepsAServiceUntilItsMachineAnnouncesItsOwnAddresses(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	env, ids := u.Env, u.RequestMachines("prod", 2)
	flags := []string{"--yes", "--omni-operator-key-file", env.OperatorKeyFile}

	cleanupExpose(env, tenPorts, ids)

	locked := statusGuest(ids[0])
	locked.Locked = true
	u.set(locked, statusGuest(ids[1]))

	listing := cleanupRun(t, env, 0, "--disable-kubespan")
	assert.Contains(t, listing, "etcd is cut off")
	assert.Contains(t, listing, "Give --omni-operator-key-file, and each Service stays until then")

	// The second run finds no patch request, and waits all the same.
	for range 2 {
		withGrowingLimit(env, func(timeout time.Duration) bool {
			out := cleanupRun(t, env, 1, append(flags, "--timeout", timeout.String())...)

			return strings.Contains(out, locked.UUID+": it still hides its own addresses") && len(env.Claims(ids[1])) == 0
		})
		assert.False(t, env.HasPatchRequest(ids[0]))
		assert.Contains(t, cleanupLeft(t, env), "Services/"+resources.ServiceName(ids[0]))
	}

	u.set(statusGuest(ids[0]))
	cleanupRun(t, env, 0, flags...)
	assert.Empty(t, cleanupLeft(t, env))
}
