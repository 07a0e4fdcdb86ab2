// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// PoolsOf returns a config's pools as a ControllerStatus has them.
func PoolsOf(cfg config.Config) []resources.PoolStatus {
	return xslices.Map(slices.Sorted(maps.Keys(cfg.Pools)), func(name string) resources.PoolStatus {
		pool := cfg.Pools[name]

		return resources.PoolStatus{
			Name: name, Type: pool.Type, FirstPort: pool.Ports.First, LastPort: pool.Ports.Last,
			Addresses: append(xslices.Map(pool.Address, netip.Addr.String), xslices.Map(pool.Advertise, func(host config.Host) string { return string(host) })...),
		}
	})
}

func portsOf(pool resources.PoolStatus) config.PortRange {
	return config.PortRange{First: pool.FirstPort, Last: pool.LastPort}
}

func hasEndpoint(pool resources.PoolStatus, endpoint netip.AddrPort) bool {
	return portsOf(pool).Contains(endpoint.Port()) && slices.Contains(pool.Addresses, endpoint.Addr().String())
}
