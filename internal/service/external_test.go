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
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestARetiredEndpointIsJudgedByItsOwnAddress(t *testing.T) {
	t.Parallel()

	shared := netip.MustParseAddr("203.0.113.10")
	claim := allocator.Claim{Frozen: resources.FrozenSettings{Type: resources.PoolLoadBalancer, Address: []netip.Addr{shared}}}

	other := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: 52000}}}}
	other.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: shared.String()}}

	elsewhere := netip.MustParseAddrPort("198.51.100.7:52000")

	assert.True(t, service.LeadsTo(claim, netip.AddrPortFrom(shared, 52000), other))
	assert.False(t, service.LeadsTo(claim, elsewhere, other))

	claim.Settings.Advertise = []string{elsewhere.Addr().String()}

	assert.True(t, service.LeadsTo(claim, elsewhere, other), "a router forwards it to the declared address")
}
