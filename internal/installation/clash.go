// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Holdings are what one provider has, or may take, of the addresses that several can share.
type Holdings struct {
	// Endpoints has the machine request that claims each.
	Endpoints map[netip.AddrPort]resource.ID
	Provider  resources.Provider
	// Pools are not known of a release that wrote no ControllerStatus.
	Pools []resources.PoolStatus
}

// PoolClash reports that a pool can hand out an endpoint which another provider has or can hand out.
func (h Holdings) PoolClash(pool resources.PoolStatus) resources.Condition {
	// Kubernetes gives each node port to one Service.
	if pool.Type == resources.PoolNodePort {
		return resources.Condition{}
	}

	for _, theirs := range h.Pools {
		for _, address := range pool.Addresses {
			if portsOf(theirs).Overlaps(portsOf(pool)) && slices.Contains(theirs.Addresses, address) {
				return resources.ReasonPoolClash.Because("the pool %q has the ports %s of %s, and the pool %q of the provider %s has %s",
					pool.Name, portsOf(pool), address, theirs.Name, h.Provider, portsOf(theirs))
			}
		}
	}

	for _, endpoint := range slices.SortedFunc(maps.Keys(h.Endpoints), netip.AddrPort.Compare) {
		if hasEndpoint(pool, endpoint) {
			return resources.ReasonPoolClash.Because("the pool %q has the ports %s, and the provider %s uses %s", pool.Name, portsOf(pool), h.Provider, endpoint)
		}
	}

	return resources.Condition{}
}

// EndpointClash reports that a machine of another provider claims one of a machine's endpoints.
func (h Holdings) EndpointClash(endpoints []netip.AddrPort) resources.Condition {
	for _, endpoint := range endpoints {
		if other, taken := h.Endpoints[endpoint]; taken {
			clash := resources.ReasonPoolClash.Because("%s is also the endpoint of %s, of the provider %s", endpoint, other, h.Provider)
			clash.Cure += " Then move the machines of one with `running: follow`."

			return clash
		}
	}

	return resources.Condition{}
}
