// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	opWatchingOmni     = `"msg":"watching","source":"omni"`
	opWatchingOperator = `"msg":"watching","source":"operator"`
)

var opClusterDeletion = harness.WithStandInOptions(sandbox.Options{ClusterDeletion: true})

func TestClusterPatchFromFirstMachineToDeletion(t *testing.T) {
	t.Parallel()

	env := harness.New(t, opClusterDeletion)
	c := opNewCluster(t, env.Omni, opNewTalos, 0)
	c.setPatch("500", "machine:\n  env:\n    TOKEN: top-secret\n  network:\n    kubespan: {}\n")

	running := env.RunWithOperator(opConfig("auto"), "--log-level", "debug")
	running.WaitLog(opWatchingOmni)
	c.scale(2)
	c.waitShape(opHandedOver(resources.FormLegacy))

	c.setPatch("500", opDocumentMTU)
	c.waitShape(opHandedOver(resources.FormDocument))

	running.Stop()
	assert.NotContains(t, running.Logs(), "top-secret")

	instance := env.Embed(opConfig("auto"), env.WithOperatorKey)
	writes := env.Settle()

	instance.Stop()

	// The config now names the form that the user's patch rules out.
	instance = env.Embed(opConfig("legacy"), env.WithOperatorKey)
	instance.WaitReconciled(kubespan.NewClusterSummary(c.id).Metadata())
	assert.Equal(t, writes, env.Settle(), "a restart with the key writes nothing")
	instance.Stop()

	instance = env.Embed(opConfig("legacy"))
	assert.Equal(t, writes, env.Settle(), "nor does one without")

	c.scale(3)
	c.waitShape(opHandedOver(resources.FormDocument))
	instance.Stop()

	instance = env.Embed("kubespan: {mtu: 1320}", env.WithOperatorKey)
	env.DeleteSet(c.controlPlanes)

	for _, id := range c.machines {
		env.WaitReleased(id)
	}

	instance.Stop()

	c.machines = nil
	require.NoError(t, c.hasShape(opHandedOver(resources.FormDocument)), "the workers keep KubeSpan without a rule or an exposure")

	_, err := env.State.Teardown(t.Context(), omni.NewCluster(c.id).Metadata())
	require.NoError(t, err)
	env.WaitGone(omni.NewCluster(c.id).Metadata())

	env.Embed(exposeAll, env.WithOperatorKey)
	env.WaitGone(c.clusterPatch().Metadata())
}

// The new cluster has had KubeSpan by that patch from its first config on, and nothing shows whether its machines need it.
func TestClusterRecreatedWhileWeAreDownKeepsThePatch(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		talos, users string
		want         resources.Form
	}{
		"as it was":           {talos: opNewTalos, want: resources.FormDocument},
		"with an older Talos": {talos: opOldTalos, want: resources.FormLegacy},
		"with the other form": {talos: opNewTalos, users: opLegacyMTU, want: resources.FormLegacy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.NewStandIn(t, opClusterDeletion)
			c := opNewCluster(t, env.Omni, opNewTalos, 1)

			running := env.Embed(opConfig("auto"), env.WithOperatorKey)
			c.waitShape(opHandedOver(resources.FormDocument))
			running.Stop()

			env.DeleteSet(c.controlPlanes)

			// Omni destroys the cluster, by its name. If the test did so first, that call could hit the new one.
			cluster := omni.NewCluster(c.id).Metadata()
			_, err := env.State.Teardown(t.Context(), cluster)
			require.NoError(t, err)
			env.WaitGone(cluster)

			c = opNewCluster(t, env.Omni, test.talos, 1)
			c.machines = nil

			if test.users != "" {
				c.setPatch("500", test.users)
			}

			// No rule selects the new cluster.
			running = env.Embed("kubespan: {mtu: 1320}", env.WithOperatorKey)
			running.WaitLog(opWatchingOperator)
			env.WaitTrue("the old machine's release", func() bool { return len(env.Exposures()) == 0 })
			c.waitShape(opHandedOver(test.want))
			running.Stop()

			cleanupRun(t, env, 0, "--yes", "--omni-operator-key-file", env.OperatorKeyFile, "--cluster", c.id, "--disable-kubespan")
			env.WaitGone(c.clusterPatch().Metadata())
		})
	}
}

func TestClusterPatchSurvivesTemplateSync(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t, opClusterDeletion)
	c := opClusterOf(t, env.Omni)
	user := env.NewKey(sandbox.RoleOperator, 0)

	omnictl, err := process.Find("omnictl")
	require.NoError(t, err)

	template := func(verb, patches string) {
		t.Helper()

		file := env.WriteFile("template.yaml", fmt.Sprintf(
			"kind: Cluster\nname: %s\nkubernetes: {version: v1.34.1}\ntalos: {version: v%s}\npatches: %s\n---\nkind: ControlPlane\nmachines: [%s]\n",
			c.id, opNewTalos, patches, sandbox.MachineUUID(c.id)))

		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()

		cmd := exec.CommandContext(ctx, omnictl, "cluster", "template", verb, "--file", file)
		cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "OMNI_ENDPOINT="+env.Endpoint, "OMNI_SERVICE_ACCOUNT_KEY="+user.Encoded)

		output, runErr := cmd.CombinedOutput()
		require.NoError(t, runErr, "%s", output)
	}

	template("sync", "[]")

	env.Embed(opConfig("auto"), env.WithOperatorKey)
	c.machines = env.RequestMachines(c.controlPlanes, 1, harness.TalosVersion(opNewTalos))
	c.waitShape(opHandedOver(resources.FormDocument))

	created := harness.WaitResource(env.Omni, c.clusterPatch()).Metadata().Created()

	template("sync", "[{name: kubespan, inline: {machine: {network: {kubespan: {enabled: true}}}}}]")
	c.waitShape(opHandedOver(resources.FormLegacy))

	template("sync", "[]")
	c.waitShape(opHandedOver(resources.FormLegacy))

	md := harness.WaitResource(env.Omni, c.clusterPatch()).Metadata()
	assert.Equal(t, created, md.Created())
	assert.Equal(t, "2", md.Version().String(), "it was written twice, and never removed")

	template("delete", "[]")
	env.WaitGone(c.clusterPatch().Metadata())
}

func TestTalosThatCannotAnnounceGetsNoClusterPatch(t *testing.T) {
	t.Parallel()

	c := opNewCluster(t, harness.NewStandInOmni(t), "1.7.6", 1)

	life := opLive(t, c.Provider, c.StateAs(c.ProviderKey), c.StateAs(c.OperatorKey), opConfig("auto"), false)
	opWaitLabels(c.Omni, c.uuid(0), map[string]string{resources.LabelState: string(resources.ReasonUnsupportedTalos)})
	assert.NotContains(t, life.rest(c.Omni), omni.ConfigPatchType)
}

func TestAFullPoolEnablesKubeSpanInNoCluster(t *testing.T) {
	t.Parallel()

	c := opClusterOf(t, harness.NewStandInOmni(t))
	life := opLive(t, c.Provider, c.StateAs(c.ProviderKey), c.StateAs(c.OperatorKey), strings.Replace(opConfig("auto"), "52000-52009", "52000", 1), false)

	c.WaitEndpoints(c.RequestMachines("other-control-planes", 1)[0])

	c = opNewCluster(t, c.Omni, opNewTalos, 1)
	c.WaitExposure(c.machines[0], harness.HasReason(resources.ReasonPoolFull), func(spec *resources.KubeSpanExposureSpec) bool { return spec.Cluster == c.id })
	assert.NotContains(t, life.rest(c.Omni), omni.ConfigPatchType)

	c.DeleteSet("other-control-planes")
	c.WaitEndpoints(c.machines[0])
	harness.WaitResource(c.Omni, c.clusterPatch())
}

func TestTalos114IsNotEnabledByItsOwnPatchInMaintenanceMode(t *testing.T) {
	t.Parallel()

	c := opNewCluster(t, harness.NewStandInOmni(t), "1.14.0", 1)

	// With its ID taken, there is no cluster patch to hand over to.
	taken := c.clusterPatch()
	taken.Metadata().Labels().Set(omni.LabelCluster, c.id)
	require.NoError(t, taken.TypedSpec().Value.SetUncompressedData([]byte(opDocumentMTU)))
	c.create(taken)

	life := opLive(t, c.Provider, c.StateAs(c.ProviderKey), c.StateAs(c.OperatorKey), opConfig("auto"), false)
	c.waitShape(opShape{machine: "document mtu hide", warning: resources.ReasonClusterPatchFailed})

	isOther := func(written resource.Type) bool { return written != infra.ConfigPatchRequestType }
	assert.Len(t, slices.DeleteFunc(life.rest(c.Omni), isOther), 1, "that was its first patch")

	c.setTalos(c.uuid(0), "1.14.0")
	c.waitShape(opShape{machine: "document on mtu hide", warning: resources.ReasonClusterPatchFailed})
}

// Together they are more than one message of Omni's can hold.
func TestLargePatchesOfOthersBreakNoWatchAndNoCommand(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	c := opNewCluster(t, env.Omni, opNewTalos, 0)

	for i := range 42 {
		patch := omni.NewConfigPatch(fmt.Sprint("large-", i))
		patch.TypedSpec().Value.Data = "# " + strings.Repeat("x", 500_000) //nolint:staticcheck // uncompressed, as is text that compresses badly

		require.NoError(t, c.State.Create(t.Context(), patch))
	}

	running := env.RunWithOperator(opConfig("auto"))
	running.WaitLog(opWatchingOmni)
	running.WaitLog(opWatchingOperator)
	c.scale(1)
	c.waitShape(opHandedOver(resources.FormDocument))
	running.Stop()

	operator := "--omni-operator-key-file=" + env.OperatorKeyFile

	assert.Equal(t, resources.ReasonNotInCluster, newStatusUser(t, env).report().Machines[0].Reason, "status has found the machine's ConfigPatch")
	assert.Contains(t, checkRun(t, env, opConfig("auto"), operator), " 0 failed")

	cleanupRun(t, env, 0, "--yes", "--disable-kubespan", operator)
	env.WaitGone(c.clusterPatch().Metadata())
	assert.Empty(t, cleanupLeft(t, env))
}

func TestBadOperatorKeyHoldsUpNoEndpoint(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	c := opNewCluster(t, env.Omni, opOldTalos, 0)
	keyFile := env.WriteFile("second.key", env.NewKey(sandbox.RoleReader, 0).Encoded)

	running := env.Run(opConfig("auto"), "--omni-operator-key-file", keyFile)
	running.WaitLog(opWatchingOmni)
	c.scale(1)
	c.waitShape(opShape{machine: "legacy on mtu hide", warning: resources.ReasonClusterPatchFailed})

	env.WriteFile("second.key", env.OperatorKey.Encoded)
	c.waitShape(opHandedOver(resources.FormLegacy))
	running.WaitLog(opWatchingOperator)

	request := harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(c.machines[0])))

	env.StandIn.RevokeKey(env.OperatorKey)
	env.StandIn.CutStreams()
	running.WaitLog("the operator key cannot read")
	env.WaitTrue("the provider's new watches", func() bool { return strings.Count(running.Logs(), opWatchingOmni) > 1 })

	c.scale(2)
	c.waitShape(opHandedOver(resources.FormLegacy))
	assert.Equal(t, request.Metadata().Version(), harness.WaitResource(env.Omni, request).Metadata().Version())

	c.setPatch("400", opLegacyOff, opOnHosted(c)...)
	env.WriteFile("second.key", env.NewKey(sandbox.RoleOperator, 0).Encoded)
	c.waitShape(opShape{"legacy on mtu", "legacy mtu hide", resources.ReasonKubeSpanDisabledByUser})
}

func opWaitLabels(o *harness.Omni, uuid string, want map[string]string) *omni.MachineLabels {
	return harness.WaitResource(o, omni.NewMachineLabels(uuid), func(labels *omni.MachineLabels) bool {
		return maps.Equal(labels.Metadata().Labels().Raw(), want)
	})
}

func opEditLabels(t *testing.T, o *harness.Omni, uuid string, edit func(*resource.Metadata)) error {
	_, err := safe.StateUpdateWithConflicts(t.Context(), o.State, omni.NewMachineLabels(uuid).Metadata(), func(labels *omni.MachineLabels) error {
		edit(labels.Metadata())

		return nil
	})

	return err
}

func TestMachinesShowEndpointAndStateAsLabels(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	running := env.Embed(exposeAll, env.WithOperatorKey)
	ids := env.RequestMachines("labelled", 2)
	edited, plain := sandbox.MachineUUID(ids[0]), sandbox.MachineUUID(ids[1])

	opWaitLabels(env.Omni, plain, map[string]string{resources.LabelState: "WaitingForAddress"})

	endpoint := fmt.Sprintf("203.0.113.10:%d", env.SetIngress(ids[0], "203.0.113.10").Spec.Ports[0].Port)
	want := map[string]string{resources.LabelState: "NoBackend", resources.LabelEndpoint: endpoint}
	opWaitLabels(env.Omni, edited, want)

	env.AddVMPod(ids[0], "10.244.1.7")

	want[resources.LabelState] = "Announced"
	opWaitLabels(env.Omni, edited, want)

	// As `omnictl apply` does.
	require.NoError(t, opEditLabels(t, env.Omni, edited, func(md *resource.Metadata) {
		*md.Labels(), *md.Annotations() = resource.Labels{}, resource.Annotations{}
		md.Labels().Set("rack", "7")
	}))

	want["rack"] = "7"
	opWaitLabels(env.Omni, edited, want)

	require.NoError(t, env.State.Destroy(t.Context(), omni.NewMachineLabels(plain).Metadata()))
	opWaitLabels(env.Omni, plain, map[string]string{resources.LabelState: "WaitingForAddress"})

	running.Stop()
	env.DeleteSet("labelled")
	env.Embed(exposeAll, env.WithOperatorKey)

	left := opWaitLabels(env.Omni, edited, map[string]string{"rack": "7"})
	assert.True(t, left.Metadata().Annotations().Empty())
	env.WaitGone(omni.NewMachineLabels(plain).Metadata())

	require.NoError(t, env.State.Destroy(t.Context(), left.Metadata()))
}
