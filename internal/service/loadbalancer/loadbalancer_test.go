// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package loadbalancer_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
)

func TestRequest(t *testing.T) {
	const both = "192.0.2.1,2001:db8::1"

	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	annotations := map[string]map[string]string{
		"metallb":        {"metallb.io/loadBalancerIPs": both, "metallb.io/allow-shared-ip": "key"},
		"metallb-legacy": {"metallb.universe.tf/loadBalancerIPs": both, "metallb.universe.tf/allow-shared-ip": "key"},
		"cilium":         {"lbipam.cilium.io/ips": both, "lbipam.cilium.io/sharing-key": "key"},
		"kube-vip":       {"kube-vip.io/loadbalancerIPs": both, "kube-vip.io/leaseName": "key"},
		"k3s":            nil,
		"purelb":         {"purelb.io/addresses": both, "purelb.io/allow-shared-ip": "key"},
		"calico":         {"projectcalico.org/loadBalancerIPs": `["192.0.2.1","2001:db8::1"]`},
		"azure":          {"service.beta.kubernetes.io/azure-load-balancer-ipv4": "192.0.2.1", "service.beta.kubernetes.io/azure-load-balancer-ipv6": "2001:db8::1"},
		"aws":            nil,
	}

	require.Len(t, annotations, len(loadbalancer.Names()))

	for name, want := range annotations {
		preset, known := loadbalancer.Lookup(name)
		require.True(t, known, name)
		assert.Equal(t, loadbalancer.Request{Annotations: want}, preset.Request(addresses, "key"), name)
		assert.Zero(t, preset.Request(nil, ""), name)
		assert.Equal(t, preset.MaxAddresses() == 0, preset.WithoutAddress != "", name)
		assert.Len(t, preset.Request(addresses, "").Annotations, len(preset.AddressAnnotations()), name)

		for key := range want {
			assert.True(t, preset.Reserves(key), key)
		}
	}

	generic, known := loadbalancer.Lookup("")
	require.True(t, known)
	assert.Equal(t, loadbalancer.Request{LoadBalancerIP: addresses[0]}, generic.Request(addresses[:1], "key"))
	assert.Zero(t, generic.Request(nil, ""))

	_, known = loadbalancer.Lookup("hetzner")
	assert.False(t, known)
}
