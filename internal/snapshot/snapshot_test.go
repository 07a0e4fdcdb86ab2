// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot_test

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const provider resources.Provider = "kubevirt"

func create(t *testing.T, st state.State, res resource.Resource, owner string, labels map[string]string) {
	t.Helper()

	for key, value := range labels {
		res.Metadata().Labels().Set(key, value)
	}

	require.NoError(t, st.Create(t.Context(), res, state.WithCreateOwner(owner)))
}

func newOmni(t *testing.T) *harness.Omni {
	t.Helper()

	return harness.NewStandInOmni(t, harness.WithStandInOptions(sandbox.Options{NoControllers: true}))
}

func TestReadJoinsWhatIsOneProvidersAndTellsWhatIsOurs(t *testing.T) {
	t.Parallel()

	// This provider's patch IDs start as ours do.
	const other = provider + "-2"

	o := newOmni(t)

	for id, of := range map[string]resources.Provider{"ours": provider, "taken": provider, "others": other} {
		labels := map[string]string{omni.LabelInfraProviderID: string(of)}
		if id != "taken" {
			labels[resources.LabelMachineRequest] = id
		}

		require.NoError(t, o.StandIn.SeedMachine(t.Context(), sandbox.RequestSet{ID: "set-" + id, ProviderID: string(of)}, id, "uuid-"+id))
		create(t, o.State, infra.NewConfigPatchRequest(of.PatchID(id)), of.PatchRequestOwner(), labels)
	}

	mirror := snapshot.NewMirror(t.Context(), o.StateAs(o.NewKey(sandbox.RoleReader, 0)))

	providers, err := snapshot.Providers(t.Context(), mirror)
	require.NoError(t, err)
	assert.Equal(t, []resources.Provider{provider, other}, providers)

	taken, err := snapshot.Read(t.Context(), mirror, provider)
	require.NoError(t, err)
	assert.Equal(t, []string{"ours set-ours uuid-ours true", "taken set-taken uuid-taken false"}, xslices.Map(taken.Machines(), func(m *snapshot.Machine) string {
		return fmt.Sprintf("%s %s %s %t", m.ID, m.MachineSet(), m.UUID(), m.OwnsPatch)
	}))
}

func TestOthersLargePatchesAreNotLoaded(t *testing.T) {
	t.Parallel()

	o := newOmni(t)
	noise := make([]byte, 250_000)
	rand.Read(noise)

	manifest := fmt.Appendf(nil, "cluster: {inlineManifests: [{name: cni, contents: x%x}]}", noise)

	for i := range 42 {
		patch := omni.NewConfigPatch(fmt.Sprint("400-manifests-", i))
		require.NoError(t, patch.TypedSpec().Value.SetUncompressedData(manifest))

		create(t, o.State, patch, "", map[string]string{omni.LabelCluster: "prod", omni.LabelMachineRequest: "a"})
	}

	create(t, o.State, omni.NewConfigPatch(provider.PatchID("a")), "", nil)
	create(t, o.State, omni.NewConfigPatch(resources.ClusterPatchID("prod")), "", nil)

	mirror := snapshot.NewMirror(t.Context(), o.StateAs(o.NewKey(sandbox.RoleReader, 0)))

	patches, err := snapshot.ReadConfigPatches(t.Context(), mirror)
	require.NoError(t, err)
	assert.Equal(t, []resource.ID{provider.PatchID("a")}, slices.Collect(maps.Keys(patches)))

	operator, err := snapshot.ReadOperator(t.Context(), mirror)
	require.NoError(t, err)
	assert.Equal(t, []resource.ID{resources.ClusterPatchID("prod")}, slices.Collect(maps.Keys(operator.Patches)))
}

func TestARetiredClaimIsNotTheMachinesOwn(t *testing.T) {
	t.Parallel()

	machine := snapshot.Machine{Exposure: resources.NewKubeSpanExposure(provider, "a")}
	machine.Exposure.TypedSpec().Claims = []resource.ID{resources.ClaimID(52000)}

	for _, port := range []uint16{31000, 52000} {
		claim := resources.NewAllocatedEndpoint(provider, resources.ClaimID(port))
		claim.TypedSpec().Port = port
		machine.Claims = append(machine.Claims, claim)
	}

	ports := func() []uint16 {
		return xslices.Map(machine.AllClaims(), func(claim resources.AllocatedEndpointSpec) uint16 { return claim.Port })
	}

	assert.Equal(t, []uint16{52000, 31000}, ports())

	machine.Exposure, machine.Service = nil, &corev1.Service{}
	machine.Service.Annotations = map[string]string{resources.AnnotationClaim: allocator.EncodeClaim(allocator.Claim{
		MachineRequest: "a", Port: 52000, Frozen: resources.FrozenSettings{Type: resources.PoolLoadBalancer},
	})}
	assert.Equal(t, []uint16{52000, 31000}, ports(), "without the exposure, a copy tells")
}
