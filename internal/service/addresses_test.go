// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func addrs(texts ...string) []netip.Addr {
	return xslices.Map(texts, netip.MustParseAddr)
}

func at52000(texts ...string) []netip.AddrPort {
	return xslices.Map(addrs(texts...), func(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, 52000) })
}

func servedAt(hosts ...string) *corev1.Service {
	svc := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}}}

	for _, host := range hosts {
		ingress := corev1.LoadBalancerIngress{Hostname: host}
		if _, err := netip.ParseAddr(host); err == nil {
			ingress = corev1.LoadBalancerIngress{IP: host}
		}

		svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, ingress)
	}

	return svc
}

func TestLoadBalancerAddresses(t *testing.T) {
	t.Parallel()

	const (
		a, b, c, d, v6      = "203.0.113.1", "203.0.113.2", "203.0.113.3", "203.0.113.4", "2001:db8::1"
		lan1, lan2, carrier = "10.0.1.137", "10.0.1.138", "100.64.0.1"
		waiting, unresolved = resources.ReasonWaitingForAddress, resources.ReasonHostNotResolved
	)

	lookup := func(name string) dns.Answer {
		return map[string]dns.Answer{
			"many":    {Addresses: addrs(a, b, c, v6)},
			"failing": {Addresses: addrs(b), Failure: "timeout"},
			"never":   {Failure: "no such host"},
			"split":   {Addresses: addrs(lan1, lan2, a)},
			"local":   {Addresses: addrs("127.0.0.1")},
		}[name]
	}

	for name, test := range map[string]struct {
		reason                                   resources.Reason
		ingress, held, declared, advertise, want []string
	}{
		"no address yet":                 {reason: waiting},
		"moved":                          {ingress: []string{b}, held: []string{a}, want: []string{b}},
		"the last one stands":            {held: []string{a}, want: []string{a}, reason: waiting},
		"few, and the held ones first":   {ingress: []string{b, v6, a, c}, held: []string{c}, want: []string{c, a}},
		"a public one comes first":       {ingress: []string{a, lan1, lan2}, want: []string{a, lan1}},
		"before a carrier's too":         {ingress: []string{a, lan1, carrier}, want: []string{a, lan1}},
		"two public ones":                {ingress: []string{a, b, lan1}, want: []string{a, b}},
		"only private ones":              {ingress: []string{lan2, lan1}, want: []string{lan1, lan2}},
		"a public one joins a private":   {ingress: []string{a, lan1}, held: []string{lan1}, want: []string{a, lan1}},
		"one private gives way":          {ingress: []string{a, b, lan1, lan2}, held: []string{lan2, lan1}, want: []string{a, lan2}},
		"no change of order alone":       {ingress: []string{a, b, lan1}, held: []string{lan1, b}, want: []string{lan1, b}},
		"a name's public address":        {ingress: []string{"split"}, held: []string{lan1, lan2}, want: []string{a, lan1}},
		"an advertised name's too":       {ingress: []string{b}, advertise: []string{"split"}, want: []string{a, lan1}},
		"advertised in the user's order": {ingress: []string{b}, advertise: []string{lan1, a, v6}, want: []string{lan1, a, v6}},
		"a family that is not served":    {ingress: []string{a, v6}, want: []string{a}},
		"unless it is in use":            {ingress: []string{a, v6}, held: []string{a, v6}, want: []string{a, v6}},
		"and no other":                   {ingress: []string{v6}, reason: waiting},
		"unusable":                       {ingress: []string{"127.0.0.1"}, reason: waiting},
		"declared":                       {declared: []string{a}, want: []string{a}, reason: waiting},
		"declared among others":          {ingress: []string{a, b}, declared: []string{b}, want: []string{b}},
		"not the declared one":           {ingress: []string{b}, declared: []string{a}, held: []string{a}, want: []string{b}, reason: resources.ReasonAddressMismatch},
		"advertised":                     {ingress: []string{a}, advertise: []string{c, b}, held: []string{b, c}, want: []string{c, b}},
		"a name, in the served family":   {ingress: []string{"many"}, held: []string{c}, want: []string{c, a}},
		"the last answer":                {ingress: []string{"failing"}, want: []string{b}, reason: unresolved},
		"no answer since the start":      {ingress: []string{"never"}, held: []string{a}, want: []string{a}, reason: unresolved},
		"a name for loopback":            {ingress: []string{"local"}, reason: unresolved},
		"a failure keeps the order":      {ingress: []string{a}, advertise: []string{"never", b}, held: []string{c, b}, want: []string{c, b}, reason: unresolved},
		"never the address behind NAT":   {ingress: []string{a}, declared: []string{a}, advertise: []string{"never"}, reason: unresolved},
		"old addresses do not pile up": {
			ingress: []string{a}, advertise: []string{d, "never"}, held: []string{c, b, a}, want: []string{d, c, b}, reason: unresolved,
		},
	} {
		claim := allocator.Claim{
			Port: 52000, Endpoints: at52000(test.held...),
			Frozen:   resources.FrozenSettings{Type: resources.PoolLoadBalancer, Address: addrs(test.declared...)},
			Settings: resources.Settings{Advertise: test.advertise},
		}
		network := service.Network{Service: servedAt(test.ingress...), Lookup: lookup}
		got := service.ChooseAddresses(claim, network)

		assert.Equal(t, at52000(test.want...), got.Endpoints, name)
		assert.Equal(t, test.reason, got.Problem.Reason, name)

		claim.Endpoints, claim.Assigned = got.Endpoints, got.Assigned
		assert.Equal(t, got.Endpoints, service.ChooseAddresses(claim, network).Endpoints, "%s: deciding again changes nothing", name)
	}
}

func TestEveryKindOfServiceGivesAddressesThatAPeerCanUse(t *testing.T) {
	t.Parallel()

	const public, v6 = "203.0.113.1", "2001:db8::1"

	offered := []string{"10.0.1.137", "10.0.1.138", public, v6}
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: xslices.Map(offered, func(addr string) corev1.NodeAddress {
		return corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: addr}
	})}}

	for _, serviceType := range []corev1.ServiceType{corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort, corev1.ServiceTypeClusterIP} {
		svc := servedAt(offered...)
		svc.Spec.Type, svc.Spec.ExternalIPs = serviceType, offered

		choose := func(families ...resources.IPFamily) service.Addresses {
			claim := allocator.Claim{Port: 52000, Frozen: resources.FrozenSettings{Type: resources.PoolExternal, IPFamilies: families}}

			return service.ChooseAddresses(claim, service.Network{Service: svc, Nodes: []*corev1.Node{node}})
		}

		assert.Equal(t, at52000(public, offered[0]), choose().Endpoints, serviceType)
		assert.Equal(t, at52000(public, offered[0]), choose(resources.IPv4, resources.IPv6).Endpoints, serviceType)
		assert.Empty(t, choose(resources.IPv6).Endpoints, serviceType)
		assert.NotEmpty(t, choose(resources.IPv6).Problem.Reason, serviceType)

		svc.Spec.IPFamilies = append(svc.Spec.IPFamilies, corev1.IPv6Protocol)

		assert.Equal(t, at52000(public, v6, offered[0]), choose().Endpoints, serviceType)
		assert.Equal(t, at52000(v6), choose(resources.IPv6).Endpoints, serviceType)
	}
}

func TestAProxyServesEitherFamily(t *testing.T) {
	t.Parallel()

	svc := servedAt("203.0.113.1", "2001:db8::1")
	svc.Status.LoadBalancer.Ingress[1].IPMode = new(corev1.LoadBalancerIPModeProxy)

	found := service.ChooseAddresses(allocator.Claim{Port: 52000}, service.Network{Service: svc})

	assert.Equal(t, at52000("203.0.113.1", "2001:db8::1"), found.Endpoints)
}

func TestNodeAddressesStayUntilTheirNodeIsGone(t *testing.T) {
	t.Parallel()

	var nodes []*corev1.Node

	for i := range 6 {
		nodes = append(nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", i)},
			Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprint("10.0.0.", i+1)},
				{Type: corev1.NodeExternalIP, Address: fmt.Sprint("203.0.113.", i+1)},
				{Type: corev1.NodeExternalIP, Address: fmt.Sprint("2001:db8::", i+1)},
			}},
		})
	}

	claim := allocator.Claim{MachineRequest: "m", Port: 52000, Frozen: resources.FrozenSettings{Type: resources.PoolNodePort}}
	decideOn := func(nodes []*corev1.Node) []netip.AddrPort {
		claim.Endpoints = service.ChooseAddresses(claim, service.Network{Service: servedAt(), Nodes: nodes}).Endpoints

		return claim.Endpoints
	}

	first := decideOn(nodes[:2])
	require.ElementsMatch(t, at52000("203.0.113.1", "203.0.113.2"), first)
	assert.Equal(t, first, decideOn(nodes), "more nodes")

	unready := func(nodes ...*corev1.Node) {
		for _, node := range nodes {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
	}

	unready(nodes[0], nodes[3], nodes[4], nodes[5])
	assert.Equal(t, first, decideOn(nodes), "an unready node, while the other works")
	assert.Equal(t, at52000("203.0.113.2", "203.0.113.3"), decideOn(slices.Clone(nodes[1:])), "a gone node gives way to a ready one")

	unready(nodes[1], nodes[2])
	assert.Equal(t, at52000("203.0.113.2", "203.0.113.3"), decideOn(nodes), "no ready node")

	nodes[5].Status.Conditions = nil
	assert.Equal(t, at52000("203.0.113.6"), decideOn(nodes), "none that is announced works")
	assert.Equal(t, at52000("203.0.113.6"), decideOn(nil), "no nodes at all")
}
