// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"context"
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// ReadController returns nil where no controller has run, or only a release that writes no ControllerStatus.
func ReadController(ctx context.Context, from *Mirror, provider resources.Provider) (*resources.ControllerStatus, error) {
	if err := provider.Register(); err != nil {
		return nil, err
	}

	all, err := load(ctx, from, resources.NewControllerStatus(provider), filter{})

	return all[string(provider)], err
}

// ReadNeighbors returns the holdings of the other providers that have machine requests. A provider's key sees none.
func ReadNeighbors(ctx context.Context, from *Mirror, of resources.Provider) ([]installation.Holdings, error) {
	providers, err := Providers(ctx, from)
	if err != nil {
		return nil, err
	}

	var neighbors []installation.Holdings

	for _, provider := range providers {
		if provider == of {
			continue
		}

		held, err := readHoldings(ctx, from, provider)
		if err != nil {
			return nil, err
		}

		neighbors = append(neighbors, held)
	}

	return neighbors, nil
}

func readHoldings(ctx context.Context, from *Mirror, provider resources.Provider) (installation.Holdings, error) {
	held := installation.Holdings{Provider: provider, Endpoints: map[netip.AddrPort]resource.ID{}}

	status, err := ReadController(ctx, from, provider)
	if err != nil {
		return held, err
	}

	if status != nil {
		held.Pools = status.TypedSpec().Pools
	}

	return held, each(resources.NewAllocatedEndpoint(provider, ""), filter{}, func(claim *resources.AllocatedEndpoint) {
		for _, endpoint := range claim.TypedSpec().Endpoints {
			held.Endpoints[endpoint] = claim.TypedSpec().MachineRequest
		}
	})(ctx, from, provider)
}
