// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAddressRangesHoldForEverySource(t *testing.T) {
	t.Parallel()

	const public, lan = "203.0.113.1", "10.0.0.1"

	nodePort, clusterIP := servedAt(), servedAt()
	nodePort.Spec.Type = corev1.ServiceTypeNodePort
	clusterIP.Spec.Type, clusterIP.Spec.ExternalIPs = corev1.ServiceTypeClusterIP, []string{public, lan}

	network := service.Network{
		Nodes: []*corev1.Node{{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeExternalIP, Address: public}, {Type: corev1.NodeInternalIP, Address: lan},
		}}}},
		Lookup: func(name string) dns.Answer {
			return dns.Answer{Addresses: map[string][]netip.Addr{"both": addrs(public, lan), "public": addrs(public), "lan": addrs(lan)}[name]}
		},
	}

	for name, svc := range map[string]*corev1.Service{
		"ingress": servedAt(public, lan), "a name": servedAt("both"), "two names": servedAt("public", "lan"), "nodes": nodePort, "externalIPs": clusterIP,
	} {
		network.Service = svc

		choose := func(within string, held ...string) service.Addresses {
			return service.ChooseAddresses(allocator.Claim{
				Port: 52000, Endpoints: at52000(held...), Frozen: resources.FrozenSettings{Type: resources.PoolExternal},
				Settings: resources.Settings{AddressRanges: []netip.Prefix{netip.MustParsePrefix(within)}},
			}, network)
		}

		assert.Equal(t, at52000(public), choose("203.0.113.0/24").Endpoints, name)

		replaced := choose("10.0.0.0/8", public)
		assert.Equal(t, at52000(lan), replaced.Endpoints, name)
		assert.Empty(t, replaced.Problem, name)

		mistyped := choose("203.0.131.0/24", public)
		assert.Equal(t, at52000(public), mistyped.Endpoints, name)
		assert.Equal(t, resources.ReasonAddressOutOfRange, mistyped.Problem.Reason, name)
		assert.Empty(t, choose("203.0.131.0/24").Endpoints, name)
	}
}

func TestAnAddressOutOfRangeDoesNotReplaceTheDeclaredOne(t *testing.T) {
	t.Parallel()

	claim := claimIn(t, "address: 203.0.113.1, addressRanges: 203.0.113.0/24")
	found := service.ChooseAddresses(claim, service.Network{Service: servedAt("10.0.0.1")})

	assert.Equal(t, addrs("203.0.113.1"), service.AddressesOf(found.Endpoints))
	assert.Equal(t, resources.ReasonAddressOutOfRange, found.Problem.Reason)
}
