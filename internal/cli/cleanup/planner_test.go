// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	provider resources.Provider = "kubevirt"

	legacyOn   = "machine: {network: {kubespan: {enabled: true}}}"
	documentOn = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n"
)

type fixture struct {
	t     *testing.T
	state state.State
}

// newFixture has the cluster prod, with the MachineSet prod-control-planes and our patch.
func newFixture(t *testing.T) fixture {
	t.Helper()

	f := fixture{t: t, state: state.WrapCore(namespaced.NewState(inmem.Build))}

	patch := omni.NewConfigPatch(resources.ClusterPatchID("prod"))
	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte(legacyOn)))

	f.create(omni.NewCluster("prod"), "", nil)
	f.create(omni.NewMachineSet("prod-control-planes"), "", map[string]string{omni.LabelCluster: "prod"})
	f.create(patch, provider.ClusterPatchOwner(), map[string]string{omni.LabelCluster: "prod"})

	return f
}

func (f fixture) create(res resource.Resource, owner string, labels map[string]string) {
	for key, value := range labels {
		res.Metadata().Labels().Set(key, value)
	}

	require.NoError(f.t, f.state.Create(f.t.Context(), res, state.WithCreateOwner(owner)))
}

// machine adds one that was requested with Talos 1.12. It has a patch unless the text is empty.
func (f fixture) machine(id, set, cluster, text string) {
	request, exposure, patch := infra.NewMachineRequest(id), resources.NewKubeSpanExposure(provider, id), infra.NewConfigPatchRequest(provider.PatchID(id))
	request.TypedSpec().Value.TalosVersion = "1.12.4"
	*exposure.TypedSpec() = resources.KubeSpanExposureSpec{MachineSet: set, MachineID: "uuid-" + id, Cluster: cluster}

	f.create(request, "", map[string]string{omni.LabelInfraProviderID: string(provider), omni.LabelMachineRequestSet: set})
	f.create(exposure, resources.ExposureOwner, nil)

	if text != "" {
		require.NoError(f.t, patch.TypedSpec().Value.SetUncompressedData([]byte(text)))
		f.create(patch, provider.PatchRequestOwner(), map[string]string{omni.LabelInfraProviderID: string(provider), resources.LabelMachineRequest: id})
	}
}

func (f fixture) plan(opts options) *plan {
	opts.omni, opts.operator, opts.provider, opts.timeout = f.state, f.state, provider, time.Minute

	made, err := newPlan(f.t.Context(), opts)
	require.NoError(f.t, err)

	return made
}

// list returns the listing of a plan that is not refused, with single spaces.
func (f fixture) list(opts options) string {
	var out strings.Builder

	plan := f.plan(opts)
	plan.print(&out)
	require.Empty(f.t, plan.refusals, out.String())

	return strings.Join(strings.Fields(out.String()), " ")
}

func TestKubeSpanIsKeptEvenWhereTheClustersPatchEnablesIt(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "prod", legacyOn)

	assert.Contains(t, f.list(options{}), "create ConfigPatch 100-kubespan-machine-a delete ConfigPatchRequest")
}

func TestKubeSpanIsKeptOnAnUpgradedMachine(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "prod", documentOn)

	out := f.list(options{})
	assert.Contains(t, out, "create ConfigPatch 100-kubespan-machine-a")
	assert.Contains(t, out, "kind: KubeSpanConfig")
}

func TestMachinesOfAHandMadeSetCountAsTheirClusters(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "", "")
	f.machine("b", "spares", "prod", "")
	f.machine("c", "shared", "prod", "")
	f.machine("d", "shared", "dev", "")
	f.create(resources.NewAPIServerEndpoint(provider, "shared"), "", nil)

	out := f.list(options{cluster: "prod"})

	for _, id := range []string{"a", "b", "c"} {
		assert.Contains(t, out, "delete KubeSpanExposure "+id)
	}

	assert.NotContains(t, out, "KubeSpanExposure d")
	assert.NotContains(t, out, "APIServerEndpoint", "it also serves dev")

	for _, set := range []string{"prod-control-planes", "spares"} {
		out = f.list(options{machineSet: set, disableKubeSpan: true})
		assert.Contains(t, out, "is still exposed", set)
		assert.NotContains(t, out, resources.ClusterPatchID("prod"), set)
	}
}

func TestWhatIsLeftKeepsTheRoutingRulesAndHidesNothing(t *testing.T) {
	t.Parallel()

	for _, enables := range []bool{true, false} {
		data, err := talosconfig.Patch{
			Form: resources.FormLegacy, Enable: enables, HideLocalEndpoints: true,
			Endpoints: []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000")}, DirectNetworks: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")},
		}.Encode(talosconfig.FirstWithDocument())
		require.NoError(t, err)

		f := newFixture(t)
		f.machine("a", "prod-control-planes", "prod", string(data))
		f.machine("b", "prod-control-planes", "prod", string(data))

		out := f.list(options{})
		assert.Contains(t, out, "create ConfigPatch 100-kubespan-machine-a delete ConfigPatchRequest")
		assert.Contains(t, out, "dst: 10.42.0.0/16")
		assert.NotContains(t, out, "filters")
		assert.Equal(t, 1, strings.Count(out, "out of the mesh for up to 15 minutes"))

		assert.NotContains(t, f.list(options{disableKubeSpan: true}), "create ConfigPatch")
	}
}

func TestADisabledPatchKeepsNothingOn(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "prod", legacyOn)

	left := omni.NewConfigPatch(resources.ClusterPatchID("machine-a"))
	require.NoError(t, left.TypedSpec().Value.SetUncompressedData([]byte(legacyOn)))
	f.create(left, "", map[string]string{omni.LabelMachine: "uuid-a"})

	disable := func(id, owner string) {
		_, err := f.state.UpdateWithConflicts(t.Context(), omni.NewConfigPatch(id).Metadata(), func(patch resource.Resource) error {
			patch.Metadata().Labels().Set(omnistate.LabelDisabled, "")

			return nil
		}, state.WithUpdateOwner(owner))
		require.NoError(t, err)
	}

	disable(resources.ClusterPatchID("prod"), provider.ClusterPatchOwner())
	assert.Contains(t, f.list(options{}), "delete ConfigPatch "+resources.ClusterPatchID("prod"))

	disable(left.Metadata().ID(), "")
	assert.Contains(t, strings.Join(f.plan(options{}).refusals, ""), "100-kubespan-machine-a is in the way")
}

func TestMovesGoWithWhatWasMoving(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "prod", "")
	f.machine("b", "dev-control-planes", "dev", "")

	ofMachine := resources.NewMove(provider, "prod-control-planes")
	ofMachine.TypedSpec().MachineRequest = "a"

	f.create(ofMachine, resources.MoveOwner(time.Now()), nil)
	f.create(resources.NewMove(provider, "dev-control-planes"), resources.MoveOwner(time.Now()), nil)

	assert.Regexp(t, "delete KubeSpanExposure a .*delete Move prod-control-planes", f.list(options{cluster: "prod"}))
	assert.NotContains(t, f.list(options{cluster: "prod"}), "Move dev")
	assert.Contains(t, f.list(options{apiServersOnly: true}), "delete Move dev-control-planes")
	assert.NotContains(t, f.list(options{apiServersOnly: true}), "Move prod")
}

func TestAnotherSitesOmniDeletesNoServiceInUse(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.machine("a", "prod-control-planes", "prod", "")

	p := &planner{opts: options{omni: f.state, provider: provider, orphansOnly: true}}
	require.NoError(t, p.observe(t.Context()))

	p.opts.kubernetes = &kube.Client{}
	inUse := snapshot.Orphan{Machine: "b", Objects: snapshot.Objects{
		Service: &corev1.Service{},
		Slices:  []*discoveryv1.EndpointSlice{{Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.244.0.7"}}}}},
	}}

	assert.Len(t, p.orphan(inUse).refusals, 1)

	p.snapshot.Machines()[0].Service = &corev1.Service{}

	assert.Empty(t, p.orphan(inUse).refusals)
}
