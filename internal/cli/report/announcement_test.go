// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func podClaim(chosen resources.Announcement) allocator.Claim {
	return allocator.Claim{
		Announcement: chosen, Frozen: resources.FrozenSettings{Type: resources.PoolLoadBalancer},
		Settings: resources.Settings{Selector: map[string]string{"vm": "a"}},
	}
}

func stableAt(clusterEndpoint string) resources.Announcement {
	return resources.Announcement{Mode: resources.EndpointsStable, ClusterEndpoints: []netip.AddrPort{netip.MustParseAddrPort(clusterEndpoint)}}
}

// announce gives an exposed machine the patch request that goes with the claim, and its ConfigPatch.
func (f *fixture) announce(id string, claim allocator.Claim, hides bool) {
	f.t.Helper()

	spec := f.WaitExposure(id).TypedSpec()
	claim.MachineRequest, claim.MachineSet, claim.Pool, claim.Port = id, spec.MachineSet, spec.Pool, spec.Endpoints[0].Port()

	data, err := talosconfig.Patch{
		Form: resources.FormLegacy, Enable: true, HideLocalEndpoints: hides,
		Endpoints: slices.Concat(spec.Endpoints, claim.Announcement.ClusterEndpoints, spec.Retired),
	}.Encode(talosconfig.FirstWithDocument())
	require.NoError(f.t, err)

	patchID := f.Provider.PatchID(id)

	require.NoError(f.t, safe.StateModify(f.t.Context(), f.State, infra.NewConfigPatchRequest(patchID), func(request *infra.ConfigPatchRequest) error {
		request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(f.Provider))
		request.Metadata().Labels().Set(resources.LabelMachineRequest, id)
		request.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(claim))

		return request.TypedSpec().Value.SetUncompressedData(data)
	}, state.WithUpdateOwner(f.Provider.PatchRequestOwner())))

	f.patch(patchID, string(data))
}

func advice(got report.Report) []report.Notice {
	return xslices.Filter(got.Notices, func(notice report.Notice) bool { return len(notice.Machines) > 0 })
}

func TestWhatMachinesRiskIsToldOnceForEachCause(t *testing.T) {
	t.Parallel()

	f := newFixture(t)

	var machines []guests.Machine

	for _, m := range []struct {
		id    string
		claim allocator.Claim
		hides bool
	}{
		{"a-earlier", podClaim(resources.Announcement{}), false},
		{"b-earlier", podClaim(resources.Announcement{}), false},
		{"c-late", podClaim(resources.Announcement{Mode: resources.EndpointsAll, Obstacle: resources.ObstacleJoinedEarlier}), false},
		{"d-earlier-hidden", podClaim(resources.Announcement{}), true},
		{"e-stable", podClaim(stableAt("10.43.0.9:52005")), true},
		{"f-no-pod", allocator.Claim{Frozen: resources.FrozenSettings{Type: resources.PoolStatic}}, false},
	} {
		machines = append(machines, f.expose("prod", m.id))
		f.announce(m.id, m.claim, m.hides)
	}

	f.join(machines...)

	got := f.read(report.Query{})
	notices := advice(got)

	require.Equal(t, [][]string{{"a-earlier", "b-earlier"}, {"c-late"}, {"d-earlier-hidden"}},
		xslices.Map(notices, func(notice report.Notice) []string { return notice.Machines }))
	assert.Regexp(t, "an earlier release.* 31 s .* 25 minutes", notices[0].Message)
	assert.Regexp(t, "running: follow.* outage once", notices[0].Cure)
	assert.Equal(t, []string{"prod-control-planes"}, notices[0].MachineSets)
	assert.Contains(t, notices[1].Message, "had joined Omni before")
	assert.Equal(t, report.ReasonNoClusterEndpoint, notices[2].Reason)

	assert.Equal(t, []resources.EndpointsMode{"all", "all", "all", "stable", "stable", "all"},
		xslices.Map(got.Machines, func(m report.Machine) resources.EndpointsMode { return m.Mode }))

	for _, m := range got.Machines {
		assert.Equal(t, report.StateReady, m.State, m.ID)
		assert.Empty(t, m.Warnings, m.ID)
	}

	f.reader = f.ProviderKey
	assert.Equal(t, notices, advice(f.read(report.Query{})), "the provider's key sees as much")
}

func TestAPatchIsNotAppliedWhileTheConfigLacksItsClusterIP(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	cp := f.expose("prod", "cp")
	f.announce("cp", podClaim(stableAt("10.43.0.9:52001")), true)
	f.join(cp)

	cp.Locked = true
	f.join(cp)
	require.Equal(t, resources.LinkPeersUp, f.machine("cp").Link)

	f.announce("cp", podClaim(stableAt("10.43.0.10:52001")), true)
	f.join(cp)
	assert.Equal(t, resources.ReasonMachineLocked, f.machine("cp").Reason)
}

func TestClusterIPsInTheGuestsSubnetsAreToldOnceWithTheirCure(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	machines := []guests.Machine{f.expose("prod", "a"), f.expose("prod", "b")}

	f.announce("a", podClaim(stableAt("10.96.0.9:52001")), true)
	f.announce("b", podClaim(stableAt("10.96.7.1:52002")), true)
	f.join(machines...)

	notices := advice(f.read(report.Query{}))
	require.Len(t, notices, 1)
	assert.Equal(t, report.ReasonSubnetOverlap, notices[0].Reason)
	assert.Contains(t, notices[0].Message, "service subnet 10.96.0.0/12")
	assert.Equal(t, []string{"a", "b"}, notices[0].Machines)

	f.patch("400-subnets", notices[0].Patch, omni.LabelCluster, "prod")
	f.join(machines...)
	assert.Empty(t, advice(f.read(report.Query{})))
}
