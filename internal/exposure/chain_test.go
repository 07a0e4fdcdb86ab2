// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOnePassTakesAMachineToItsPatch(t *testing.T) {
	t.Parallel()

	seen := newSite(t, staticPool).serve("a")

	assert.Equal(t, resources.PhaseAnnounced, seen.status().Phase)
	assert.Equal(t, endpoints("203.0.113.1:52000"), seen.patchContent().Endpoints)
	assert.Equal(t, seen.patchContent().Endpoints, seen.status().Endpoints)
	assert.Equal(t, []resource.ID{resources.ClaimID(52000)}, seen.status().Claims)
}

func TestAPassOverTheCachesWritesNothingThatAStaleReadCouldGetWrong(t *testing.T) {
	t.Parallel()

	for name, lose := range map[string]func(observed) resource.Resource{
		"the patch request":   func(seen observed) resource.Resource { return seen.patch },
		"the claim":           func(seen observed) resource.Resource { return seen.claims[0] },
		"the exposure":        func(seen observed) resource.Resource { return seen.exposure },
		"the machine request": func(seen observed) resource.Resource { return seen.request },
	} {
		s := newSite(t, staticPool)
		served := s.serve("a")

		require.Zero(t, s.run("a", true), "at rest the caches will do")

		s.destroy(lose(served))
		before := s.read("a")

		assert.True(t, s.run("a", true).Raced(), name)
		assert.Equal(t, before, s.read("a"), name)

		require.NoError(t, s.run("a", false).Err, name)
		assert.NotEqual(t, before, s.read("a"), name)
	}
}

func TestThePatchWaitsForTheMachine(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.request("a")

	seen, around, write, chosen := s.stepInputs("a")
	seen.requestStatus = infra.NewMachineRequestStatus("a")
	chosen.claim.Endpoints = endpoints("203.0.113.1:52000")

	patch, result := announce(t.Context(), s.Config.KubeSpan, seen, around, write, chosen.announcer(seen, chosen.claim, nil))

	assert.Equal(t, resources.ReasonWaitingForMachine, result.Problem.Reason)
	assert.Empty(t, patch.endpoints)
	assert.Nil(t, s.read("a").patch)
}

func TestACacheThatHasNotSeenAMachineJoinDoesNotUndoItsStatus(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	served := s.serve("a")

	// It has the exposure that another instance wrote, but neither the UUID nor the patch request.
	caches := state.WrapCore(namespaced.NewState(inmem.Build))
	for _, res := range []resource.Resource{served.request, infra.NewMachineRequestStatus("a"), served.exposure, served.claims[0]} {
		require.NoError(t, caches.Create(t.Context(), res.DeepCopy(), state.WithCreateOwner(res.Metadata().Owner())))
	}

	seen, result := s.observe(t.Context(), caches, s.idx, "a", true)
	require.NoError(t, result.Err)

	seen.exposure = served.exposure
	runtime := owned.New(s.Omni, resources.ExposureOwner)

	require.ErrorIs(t, s.pass(t.Context(), runtime, s.idx, seen, s.writers(runtime, seen)).Err, step.ErrStale)
	assert.Equal(t, resources.PhaseAnnounced, s.read("a").status().Phase)
}
