// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestThePortIsFreeOnlyOnceOmniHasRemovedThePatch(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	served := s.serve("a")

	require.NoError(t, s.Omni.AddFinalizer(t.Context(), served.patch.Metadata(), "omni"))
	s.destroy(served.request)

	require.NoError(t, s.run("a", false).Err)
	assert.Equal(t, resources.PhaseReleasing, s.read("a").status().Phase)
	assert.Equal(t, resources.ReasonPatchTerminating, s.read("a").status().Reason)
	assert.Len(t, s.claimIDs(), 1)

	require.NoError(t, s.Omni.RemoveFinalizer(t.Context(), served.patch.Metadata(), "omni"))

	require.Zero(t, s.run("a", false))
	assert.True(t, s.read("a").isNew())
	assert.Empty(t, s.claimIDs())
}

// removals is a service.Remover that notes its calls.
type removals []string

func (r *removals) Remove(context.Context, string) step.Result {
	*r = append(*r, "Service")

	return step.Result{}
}

func (r *removals) RemoveSlices(context.Context, string) step.Result {
	*r = append(*r, "slices")

	return step.Result{}
}

func TestWhatAReleaseRemovesInKubernetes(t *testing.T) {
	t.Parallel()

	down := errors.New("connection refused")

	claimed := func(poolType resources.PoolType, selector map[string]string) []*resources.AllocatedEndpoint {
		claim := resources.NewAllocatedEndpoint(provider, "52000")
		claim.TypedSpec().Frozen.Type, claim.TypedSpec().Settings.Selector = poolType, selector

		return []*resources.AllocatedEndpoint{claim}
	}

	// It was cut short on its way to a Static pool, and keeps the claim of its retired endpoint.
	moved := resources.NewKubeSpanExposure(provider, "a")
	moved.TypedSpec().Backends = []netip.Addr{netip.MustParseAddr("10.244.0.7")}

	for name, test := range map[string]struct {
		want removals
		seen observed
	}{
		"a pod":                         {removals{"Service"}, observed{claims: claimed(resources.PoolLoadBalancer, map[string]string{"vm": "a"})}},
		"an address":                    {removals{"slices", "Service"}, observed{claims: claimed(resources.PoolLoadBalancer, nil)}},
		"no Service any more":           {removals{"slices", "Service"}, observed{claims: claimed(resources.PoolLoadBalancer, nil), exposure: moved}},
		"Static does not wait":          {nil, observed{claims: claimed(resources.PoolStatic, nil), kubeErr: down}},
		"a node port that has no claim": {removals{"Service"}, observed{kubeErr: down}},
	} {
		var made removals

		test.seen.namespace = "vms"

		assert.Zero(t, removeService(t.Context(), test.seen, &made), name)
		assert.Equal(t, test.want, made, name)
	}
}

func TestAReleasedMachineIsNotAnnouncedAgainWhileAnotherHasTheTurn(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")
	s.serve("b")

	var err error

	s.Config, err = config.Parse([]byte(strings.Replace(staticPool, "cp}", "cp, expose: false, running: follow}", 1)))
	require.NoError(t, err)
	require.NoError(t, s.run("a", false).Err)

	// What a second instance sees if it reads the claim before the end of the move, and the Move after it.
	s.destroy(s.read("a").move)
	require.NoError(t, s.run("b", false).Err)
	require.NoError(t, s.run("a", false).Err)

	assert.Empty(t, s.read("a").announced())
	assert.Contains(t, s.read("a").status().Warnings, freeingPort)
}
