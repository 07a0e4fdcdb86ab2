// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWithoutAServiceTheBackendsStand(t *testing.T) {
	t.Parallel()

	seen := observed{exposure: resources.NewKubeSpanExposure(provider, "a")}
	seen.exposure.TypedSpec().Backends = []netip.Addr{netip.MustParseAddr("10.244.0.1")}

	check := func(poolType resources.PoolType) ([]netip.Addr, step.Result) {
		return checkBackend(t.Context(), config.Backend{}, seen, view{}, nil, allocator.Claim{Frozen: resources.FrozenSettings{Type: poolType}}, nil)
	}

	backends, result := check(resources.PoolLoadBalancer)
	assert.Equal(t, seen.status().Backends, backends)
	assert.Equal(t, step.Result{Skipped: true}, result)

	backends, result = check(resources.PoolStatic)
	assert.Empty(t, backends, "they are those of the pool that it has moved from")
	assert.Equal(t, step.Result{Unused: true}, result)
}
