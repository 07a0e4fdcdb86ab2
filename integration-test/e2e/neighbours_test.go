// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestVMsUseTheClusterIPWhereTheOutsideAddressIsClosed(t *testing.T) {
	s := newSite(t, loadBalancerPool)
	vms := s.startVMs(2)
	neighbour, v := vms[0], vms[1]

	closeToPods(t, loadBalancerRanges)

	// The outside endpoint works, but not for a VM.
	s.requireReachable(newWorker(t), v)
	neighbour.dial(t, v.peer, s.endpoint(v))
	neighbour.requireNoHandshake(t, v.peer)

	endpoint, requirePatchUntouched := s.clusterEndpoint(v), s.watchPatch(v)

	s.requireReachableAt(neighbour.peer, v, endpoint)

	t.Log("the VM restarts with another pod address, and its neighbour is told nothing")

	s.DeletePod(v.pod)
	v.restart(t, podLAN)
	s.WaitReason(v.request, resources.ReasonNoBackend)
	s.addPod(v)
	v.allow(t, neighbour.peer)

	neighbour.requireTunnel(t, v.peer, endpoint)
	requirePatchUntouched()

	t.Log("its Service is deleted by hand")

	old := s.WaitService(v.request)
	s.DeleteService(old.Name)

	restored := s.WaitService(v.request, func(service *corev1.Service) bool { return service.UID != old.UID })
	require.Equal(t, endpoint, clusterEndpointOf(restored))

	// A new VM has no flow in conntrack. Once kube-proxy knows its Service, the rules of the deleted one are gone too.
	added, _ := s.Scale(machineSet, 3)
	newcomer := s.startVM(added[0])

	awaitForwarding(t, s.clusterEndpoint(newcomer))
	s.requireReachableAt(newcomer.peer, v, endpoint)
	requirePatchUntouched()
}

func TestDirectNetworksNeedNoService(t *testing.T) {
	s := newSiteWithConfig(t, fmt.Sprintf(`
pools: {public: %s}
expose: [{machineSet: %s}]
kubespan: {enable: document, directNetworks: ["%s"]}
`, loadBalancerPool, machineSet, strings.Join(podLAN.ranges.strings(), `", "`)))

	vms, worker := s.startVMs(2, harness.TalosVersion("1.13.3")), newWorker(t)
	neighbour, v := vms[0], vms[1]

	neighbour.routeIntoTunnel(t, v.peer)
	worker.routeIntoTunnel(t, v.peer)
	v.routeIntoTunnel(t, neighbour.peer, worker)

	s.requireReachable(worker, v)
	s.requireReachableAt(neighbour.peer, v, s.clusterEndpoint(v))

	// The control: until the patch's rules are in place, a neighbour's own addresses are reached through the tunnel.
	requirePath(t, neighbour.peer, v.peer, inTunnel)

	for _, each := range vms {
		each.addRules(t, s.patch(each.request).NetworkRoutingRuleConfigs())
	}

	requirePath(t, neighbour.peer, v.peer, pastTunnel)
	requirePath(t, worker, v.peer, inTunnel)

	t.Log("the Services lose their backends, so kube-proxy drops their rules while the VMs run on")

	for _, each := range vms {
		service := s.WaitService(each.request).Name

		awaitRules(t, service, true)
		s.DeletePod(each.pod)
		awaitRules(t, service, false)
	}

	requirePath(t, neighbour.peer, v.peer, pastTunnel)
}

// A reply shows its path: the node lowers its TTL, unless it is inside WireGuard's packet.
const (
	inTunnel   = " ttl=64 "
	pastTunnel = " ttl=63 "
)

// requirePath has two peers ping each other's own addresses.
func requirePath(t *testing.T, a, b *peer, path string) {
	t.Helper()

	for i := range a.addresses {
		require.Contains(t, a.awaitReply(t, b.addresses[i]), path)
		require.Contains(t, b.awaitReply(t, a.addresses[i]), path)
	}
}

func clusterEndpointOf(service *corev1.Service) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), uint16(service.Spec.Ports[0].Port))
}

// routeIntoTunnel sends all but WireGuard's own packets to the others' addresses through the tunnel, by a rule where KubeSpan has its own.
func (p *peer) routeIntoTunnel(t *testing.T, others ...*peer) {
	t.Helper()

	const mark, table = constants.KubeSpanDefaultFirewallMark, constants.KubeSpanDefaultRoutingTable

	_, err := output(p.command("wg", "set", p.device(), "fwmark", strconv.Itoa(mark)))
	require.NoError(t, err)

	for i, own := range p.addresses {
		p.addRule(t, own, fmt.Sprintf("priority %d not fwmark %d table %d", constants.KubeSpanDefaultRulePriority, mark, table))

		for _, other := range others {
			p.ip(t, fmt.Sprintf("route add %s dev %s src %s table %d", other.addresses[i], p.device(), own, table))
		}
	}
}

// addRules installs a patch's routing rules, as Talos would.
func (h *host) addRules(t *testing.T, rules []talosconfig.NetworkRoutingRuleConfig) {
	t.Helper()

	require.NotEmpty(t, rules)

	for _, rule := range rules {
		to := rule.Dst().ValueOrZero()

		h.addRule(t, to.Addr(), fmt.Sprintf("priority %d to %s table %d", rule.Priority(), to, rule.Table()))
	}
}

func (h *host) addRule(t *testing.T, familyOf netip.Addr, rule string) {
	t.Helper()

	family := "-4"
	if familyOf.Is6() {
		family = "-6"
	}

	require.NoError(t, ip(h.command("ip", family), "rule add "+rule))
}
