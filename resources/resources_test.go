// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// These are stored in users' Omni and clusters. A release that changes one loses track of what an earlier one made.
func TestStoredNames(t *testing.T) {
	t.Parallel()

	provider, long := resources.Provider("kubevirt"), strings.Repeat("a", 64)

	for got, want := range map[string]string{
		provider.Namespace(): "infra-provider:kubevirt",
		resources.NewKubeSpanExposure(provider, "").Metadata().Type():          "KubeSpanExposures.kubevirt.infraprovider.sidero.dev",
		resources.NewAllocatedEndpoint(provider, "").Metadata().Type():         "AllocatedEndpoints.kubevirt.infraprovider.sidero.dev",
		provider.PatchID("prod-abc123"):                                        "950-kubespan-kubevirt-prod-abc123",
		provider.PatchRequestOwner():                                           "kubevirt.ProvisionController",
		resources.ClaimOwner("prod-abc123"):                                    "omni-kubespan/prod-abc123",
		resources.ClaimID(52000):                                               "udp-52000",
		resources.AddressClaimID(netip.MustParseAddrPort("203.0.113.1:51820")): "udp-51820-203.0.113.1",
		resources.AddressClaimID(netip.MustParseAddrPort("[2001:db8::1]:7")):   "udp-7-2001-0db8-0000-0000-0000-0000-0000-0001",
		resources.ServiceName("prod-abc123"):                                   "kubespan-prod-abc123",
		resources.LabelValue("Prod_1.x"):                                       "Prod_1.x",
		resources.LabelValue(long):                                             long[:52] + "-ffe054fe7a",
	} {
		assert.Equal(t, want, got)
	}
}

func TestAnyIDGivesValidAndDistinctKubernetesNames(t *testing.T) {
	t.Parallel()

	long := strings.Repeat("x", 80)
	names, values := map[string]bool{}, map[string]bool{}
	ids := []string{"a", "A", "1", "a.b", "a-b", "a_b", "a b", "a,b=c", "-", "a-", "ü", "日本", "a\nb", long + "1", long + "2", long[:51] + "-" + long}

	for _, id := range ids {
		name, value := resources.ServiceName(id), resources.LabelValue(id)

		assert.Empty(t, validation.IsDNS1035Label(name), "%q gives %q", id, name)
		assert.Empty(t, validation.IsValidLabelValue(value), "%q gives %q", id, value)

		names[name], values[value] = true, true
	}

	assert.Len(t, names, len(ids))
	assert.Len(t, values, len(ids))
}

func TestEveryFieldSurvivesTheWire(t *testing.T) {
	t.Parallel()

	provider := resources.Provider("wire")
	require.NoError(t, provider.Register())
	require.NoError(t, provider.Register(), "registering twice is allowed")

	addrs := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}
	endpoints := []netip.AddrPort{netip.AddrPortFrom(addrs[0], 65535), netip.AddrPortFrom(addrs[1], 1)}
	condition := resources.ReasonPoolFull.Because("cut in a rune, and invalid: \xff%s", strings.Repeat("ü", 2000))

	exposure := resources.NewKubeSpanExposure(provider, "m")
	*exposure.TypedSpec() = resources.KubeSpanExposureSpec{
		MachineSet: "s", Pool: "p", Phase: resources.PhaseAnnounced, Reason: condition.Reason, Endpoints: endpoints, Claims: []string{"a", "b"},
		Service: "n/s", Backends: addrs, MachineID: "u", TalosVersion: "1.12.0", Form: resources.FormLegacy, EnabledBy: resources.EnabledByMachine,
		Links:    []resources.Link{{Name: resources.LinkSelected, State: resources.LinkOK}, {Name: resources.LinkService, Condition: condition}},
		Warnings: []resources.Condition{condition}, Retired: endpoints, WithdrawnAt: time.Unix(1_800_000_000, 0).UTC(),
	}

	claim := resources.NewAllocatedEndpoint(provider, "udp-65535")
	*claim.TypedSpec() = resources.AllocatedEndpointSpec{
		MachineRequest: "m", MachineSet: "s", Pool: "p", Port: 65535, Endpoints: endpoints, Assigned: addrs,
		Announcement: resources.Announcement{Mode: resources.EndpointsAll, Obstacle: resources.ObstacleFormUnknown, ClusterEndpoints: endpoints},
		Frozen: resources.FrozenSettings{
			Type: resources.PoolLoadBalancer, LoadBalancer: "metallb", Address: addrs, Share: resources.SharePool, Class: "c",
			IPFamilies: []resources.IPFamily{resources.IPv6, resources.IPv4},
		},
		Settings: resources.Settings{
			Advertise: []string{"h"}, SourceRanges: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}, Annotations: map[string]string{"a": ""},
			Labels: map[string]string{"l": "v"}, TrafficPolicy: resources.TrafficPolicyLocal, NodeSelector: map[string]string{"n": "v"},
			AllocateNodePorts: new(false), Hairpin: true, Selector: map[string]string{"s": "v"},
		},
	}

	for _, sent := range []resource.Resource{exposure, claim, resources.NewKubeSpanExposure(provider, "e"), resources.NewAllocatedEndpoint(provider, "e")} {
		wire, err := protobuf.FromResource(sent.DeepCopy())
		require.NoError(t, err)

		got, err := protobuf.UnmarshalResource(wire)
		require.NoError(t, err)
		assert.Equal(t, sent.Spec(), got.Spec())
	}
}
