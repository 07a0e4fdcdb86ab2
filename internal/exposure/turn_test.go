// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOnlyAnEndpointThatMayLeadNowhereIsDown(t *testing.T) {
	t.Parallel()

	for reason, down := range map[resources.Reason]bool{
		resources.ReasonNoBackend: true, resources.ReasonWaitingForAddress: true, resources.ReasonAddressMismatch: false, resources.ReasonHostNotResolved: false,
	} {
		status := resources.KubeSpanExposureSpec{Links: []resources.Link{{State: resources.LinkBroken, Condition: resources.Condition{Reason: reason}}}}
		assert.False(t, IsDown(status), "nobody looks for it")

		status.Endpoints = endpoints("203.0.113.1:52000")
		assert.Equal(t, down, IsDown(status), reason)
	}
}

func TestAReleaseThatLeavesNoPatchLeavesNoMove(t *testing.T) {
	t.Parallel()

	s := newSite(t, "expose: [{machineSet: cp, expose: false}]")
	s.request("a")

	_, _, write, _ := s.stepInputs("a")
	require.Zero(t, createExposure(t.Context(), write.claims.exposure, resources.KubeSpanExposureSpec{MachineSet: "cp"}))
	require.NoError(t, write.turn.Save(t.Context(), resources.MoveSpec{Release: true}))

	// The first of the two writes that end it.
	ending := write.turn.Stored.Metadata()
	_, err := s.Omni.Teardown(t.Context(), ending, state.WithTeardownOwner(ending.Owner()))
	require.NoError(t, err)

	s.idx.census.observe(state.Event{Type: state.Created, Resource: write.turn.Stored})
	require.NoError(t, s.run("a", false).Err)

	_, err = s.Omni.Get(t.Context(), ending)
	assert.True(t, state.IsNotFoundError(err))
	assert.Nil(t, s.read("a").exposure)
}
