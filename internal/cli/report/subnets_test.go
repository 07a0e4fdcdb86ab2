// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

func TestSubnetOverlap(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct{ config, host, patch string }{
		"disjoint":         {"version: v1alpha1", "10.42.0.7", ""},
		"Talos's defaults": {"version: v1alpha1", "10.244.1.7", "cluster:\n  network:\n    podSubnets:\n      - 172.28.0.0/16\n"},
		"services":         {"version: v1alpha1", "10.100.0.1", "cluster:\n  network:\n    serviceSubnets:\n      - 172.28.0.0/16\n"},
		"away from the host": {
			"cluster: {network: {podSubnets: [172.16.0.0/16]}}", "172.16.3.4",
			"cluster:\n  network:\n    podSubnets:\n      - 10.208.0.0/16\n",
		},
		"the other family stays": {
			"cluster: {network: {podSubnets: [10.244.0.0/16, 'fd00:10::/56']}}", "fd00:10::7",
			"cluster:\n  network:\n    podSubnets:\n      - 10.244.0.0/16\n      - fd6b:7370:616e::/56\n",
		},
		"in the form that the config has": {
			"kind: KubeNetworkConfig\npodSubnets: [10.42.0.0/16]\n---\ncluster: {network: {cni: {name: none}}}", "10.42.0.7",
			"apiVersion: v1alpha1\nkind: KubeNetworkConfig\npodSubnets:\n  - 172.28.0.0/16\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			config, err := talosconfig.Parse([]byte(test.config))
			require.NoError(t, err)

			warning, overlap := report.SubnetOverlap(report.Hosts{Pods: []netip.Addr{netip.MustParseAddr(test.host)}}, config.Subnets)
			assert.Equal(t, test.patch != "", overlap == report.OverlapOfPods)
			assert.Equal(t, test.patch, warning.Patch)

			if test.patch != "" {
				assert.Contains(t, warning.Message, test.host)
			}

			warning, overlap = report.SubnetOverlap(report.Hosts{ClusterIPs: []netip.Addr{netip.MustParseAddr(test.host)}}, config.Subnets)
			assert.Equal(t, test.patch != "", overlap == report.OverlapOfClusterIPs)
			assert.Equal(t, test.patch, warning.Patch)
		})
	}
}

func TestTheCureLeavesNoOverlap(t *testing.T) {
	t.Parallel()

	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr {
		start := [][2]byte{{10, 208}, {10, 244}, {172, 28}, {100, 96}, {192, 168}}[random.IntN(5)]

		return netip.AddrFrom4([4]byte{start[0], start[1] + byte(random.IntN(4)), 1, 7})
	}

	for range 2000 {
		hosts := []netip.Addr{address(), address(), address()}
		guest := talosconfig.Subnets{Pods: []netip.Prefix{netip.PrefixFrom(hosts[0], 16).Masked()}, Services: []netip.Prefix{netip.PrefixFrom(address(), 16).Masked()}}

		both := report.Hosts{Pods: hosts[:2], ClusterIPs: hosts[2:]}

		warning, overlap := report.SubnetOverlap(both, guest)
		require.Equal(t, report.OverlapOfPods, overlap)

		cured, err := talosconfig.Parse([]byte(warning.Patch))
		require.NoError(t, err)

		if !slices.ContainsFunc(hosts, guest.Services[0].Contains) {
			cured.Subnets.Services = guest.Services
		}

		_, overlap = report.SubnetOverlap(both, cured.Subnets)
		require.Equal(t, report.NoOverlap, overlap, "%v in %v", hosts, cured.Subnets)
		require.False(t, cured.Subnets.Pods[0].Overlaps(cured.Subnets.Services[0]), cured.Subnets)
	}
}
