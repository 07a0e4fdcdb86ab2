// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const loadBalancerPool = "{type: LoadBalancer, ports: 52000-52009}"

func TestWorkerReachesEachVMUntilItIsDeleted(t *testing.T) {
	for _, test := range []struct {
		name, pool string
		announced  netip.Prefix
	}{
		{"LoadBalancer", loadBalancerPool, loadBalancerRanges[0]},
		{"NodePort", "{type: NodePort, ipFamilies: [IPv4]}", outsideLAN.ranges[0]},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSite(t, test.pool)
			vms := s.startVMs(3)

			s.requireReachable(newWorker(t), vms...)

			// The control. The VM and its pod stay, so only the endpoint's removal can explain the failure.
			gone := vms[0]
			removed, service := s.endpoint(gone), s.WaitService(gone.request).Name

			assert.True(t, test.announced.Contains(removed.Addr()), "announced %s", removed)
			awaitRules(t, service, true)

			s.DeleteMachine(gone.request)
			s.WaitReleased(gone.request)
			awaitRules(t, service, false)

			// A live flow would outlast its Service in conntrack, so this takes a new worker.
			worker := newWorker(t)
			s.requireReachable(worker, vms[1:]...)
			worker.dial(t, gone.peer, removed)
			worker.requireNoHandshake(t, gone.peer)
		})
	}
}

func TestThreeVMsShareOneAddress(t *testing.T) {
	for name, pool := range map[string]string{
		"declared":          "{type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb, share: pool, address: 203.0.113.42}",
		"picked by MetalLB": "{type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb, share: pool}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pool)
			vms := s.startVMs(3)

			s.requireReachable(newWorker(t), vms...)

			address := s.endpoint(vms[0]).Addr()
			if name == "declared" {
				assert.Equal(t, "203.0.113.42", address.String())
			}

			assert.ElementsMatch(t,
				[]netip.AddrPort{netip.AddrPortFrom(address, 52000), netip.AddrPortFrom(address, 52001), netip.AddrPortFrom(address, 52002)},
				xslices.Map(vms, s.endpoint),
			)
		})
	}
}

func TestSourceOutsideSourceRangesGetsNoHandshake(t *testing.T) {
	friend, stranger := newWorker(t), newWorker(t)

	s := newSite(t, fmt.Sprintf("{type: LoadBalancer, ports: 52000-52009, sourceRanges: [%s/32]}", friend.addresses[0]))
	v := s.startVMs(1)[0]

	s.requireReachable(friend, v)

	stranger.dial(t, v.peer, s.endpoint(v))
	stranger.requireNoHandshake(t, v.peer)
}

func TestTunnelReturnsWhenThePodAddressChanges(t *testing.T) {
	s := newSite(t, loadBalancerPool)
	v, worker := s.startVMs(1)[0], newWorker(t)

	s.requireReachable(worker, v)

	endpoint, requirePatchUntouched := s.endpoint(v), s.watchPatch(v)

	s.DeletePod(v.pod)
	v.restart(t, podLAN)
	s.WaitReason(v.request, resources.ReasonNoBackend)

	s.addPod(v)
	v.allow(t, worker)

	// The worker is told nothing new: it keeps its endpoint and its flow.
	worker.requireTunnel(t, v.peer, endpoint)

	s.WaitExposure(v.request, func(spec *resources.KubeSpanExposureSpec) bool { return slices.Equal(spec.Backends, v.addresses[:1]) })
	requirePatchUntouched()
}

func TestVMsReachEachOtherAtTheOutsideEndpoints(t *testing.T) {
	s := newSite(t, "{type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb, share: pool, address: 203.0.113.42, hairpin: true}")
	vms := s.startVMs(3)

	// A ring, so that each VM dials once and is dialed once.
	for i, v := range vms {
		s.requireReachable(v.peer, vms[(i+1)%len(vms)])
	}
}

func TestEachIPFamilyOfTheKernel(t *testing.T) {
	families := "[IPv4]"
	if hasIPv6 {
		families = "[IPv6, IPv4]"
	}

	t.Log("testing", families)

	for name, pool := range map[string]string{
		"LoadBalancer": "{type: LoadBalancer, ports: 52000-52009, ipFamilies: " + families + "}",
		"NodePort":     "{type: NodePort, ipFamilies: " + families + "}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pool)
			v := s.startVMs(1)[0]
			outside, cluster := s.announced(v, len(serviceRanges))

			for from, endpoints := range map[*lan][]netip.AddrPort{&outsideLAN: outside, &podLAN: cluster} {
				require.Equal(t, hasIPv6, slices.ContainsFunc(endpoints, func(endpoint netip.AddrPort) bool { return endpoint.Addr().Is6() }))

				for _, endpoint := range endpoints {
					s.requireReachableAt(newPeer(t, *from), v, endpoint)
				}
			}
		})
	}
}
