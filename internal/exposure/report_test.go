// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestTheFirstBrokenLinkOfTheChainGivesTheReason(t *testing.T) {
	t.Parallel()

	var r report

	// An External pool claims last.
	assert.True(t, r.add(resources.LinkService, step.Result{Unused: true}))
	assert.True(t, r.add(resources.LinkAddress, step.Result{Problem: resources.ReasonWaitingForAddress.Because("")}))
	assert.True(t, r.add(resources.LinkBackend, step.Result{Skipped: true}))
	assert.False(t, r.add(resources.LinkPortClaimed, step.Blocked(resources.ReasonEndpointConflict.Because(""))))

	status := r.summary()

	assert.Equal(t, resources.PhasePending, status.Phase)
	assert.Equal(t, resources.ReasonEndpointConflict, status.Reason)
	assert.Equal(t, []resources.LinkState{resources.LinkBroken, resources.LinkUnused, resources.LinkBroken},
		xslices.Map(status.Links, func(link resources.Link) resources.LinkState { return link.State }))
}

func TestWhichChangeIsWorthAnEvent(t *testing.T) {
	t.Parallel()

	status := func(reason resources.Reason, announced ...string) resources.KubeSpanExposureSpec {
		return resources.KubeSpanExposureSpec{Endpoints: endpoints(announced...), Warnings: []resources.Condition{{Reason: reason}}}
	}

	const a, b = "203.0.113.1:52000", "203.0.113.2:52000"

	for _, test := range []struct {
		reason      string
		before, now resources.KubeSpanExposureSpec
		warning     bool
	}{
		{"", status(""), status(""), true},
		{"WaitingForMachine", status(""), status(resources.ReasonWaitingForMachine), false},
		{"Announced", status(""), status(resources.ReasonNoBackend, a), false},
		{"NoBackend", status("", a), status(resources.ReasonNoBackend, a), true},
		{"Announced", status(resources.ReasonNoBackend, a), status("", a), false},
		{"AddressMismatch", status("", a), status(resources.ReasonAddressMismatch, b), true},
	} {
		event, worth := eventFor(test.before, test.now)

		assert.Equal(t, test.reason != "", worth)
		assert.Equal(t, test.reason, event.Reason)
		assert.Equal(t, test.warning, event.Warning, test.reason)
	}
}

func TestTheMarkOfCleanupGoesThoughTheStatusBacksOff(t *testing.T) {
	t.Parallel()

	s := newSite(t, "pools: {default: {type: Static, address: 203.0.113.10, ports: 52000}}\nexpose: {machineSet: cp}")
	exposure := s.serve("a").exposure

	for range throttle.StatusBurst + 10 {
		s.statusWrites.Count(omnistate.Describe(exposure.Metadata()))
	}

	for _, warning := range []resources.Condition{resources.ReasonPoolChanged.Because("another's"), CleanupMark} {
		exposure.TypedSpec().Warnings = []resources.Condition{warning}
		require.NoError(t, s.Omni.Update(t.Context(), exposure, state.WithUpdateOwner(resources.ExposureOwner)))
		require.NoError(t, s.run("a", false).Err)

		assert.Equal(t, warning != CleanupMark, slices.Contains(s.read("a").status().Warnings, warning), warning.Message)
	}
}
