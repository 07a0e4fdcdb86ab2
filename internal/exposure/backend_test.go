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

	for poolType, want := range map[resources.PoolType]step.Result{resources.PoolStatic: {Unused: true}, resources.PoolLoadBalancer: {Skipped: true}} {
		backends, result := checkBackend(t.Context(), config.Backend{}, seen, view{}, nil, allocator.Claim{Frozen: resources.FrozenSettings{Type: poolType}}, nil)

		assert.Equal(t, seen.status().Backends, backends, poolType)
		assert.Equal(t, want, result, poolType)
	}
}
