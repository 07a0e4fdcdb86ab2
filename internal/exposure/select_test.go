// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWhoIsSelected(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		edit     func(*observed)
		reason   resources.Reason
		selected bool
	}{
		"by a rule":                         {edit: func(*observed) {}, selected: true},
		"another set":                       {edit: func(o *observed) { o.request.Metadata().Labels().Set(omni.LabelMachineRequestSet, "workers") }},
		"not taken up by the provider":      {edit: func(o *observed) { o.requestStatus = nil }},
		"provider data beats the rule":      {edit: func(o *observed) { o.request.TypedSpec().Value.ProviderData = "kubespan: {expose: false}" }},
		"a pool that is not there":          {edit: func(o *observed) { o.request.TypedSpec().Value.ProviderData = "kubespan: {pool: x}" }, selected: true, reason: resources.ReasonUnknownPool},
		"a Talos that can announce nothing": {edit: func(o *observed) { o.request.TypedSpec().Value.TalosVersion = "v1.5.0" }, selected: true, reason: resources.ReasonUnsupportedTalos},
	} {
		s := newSite(t, staticPool)
		s.request("a")

		seen := s.read("a")
		test.edit(&seen)
		chosen := selectMachine(s.Config, seen)

		assert.Equal(t, test.selected, chosen.Selected, name)
		assert.Equal(t, test.reason, chosen.Problem.Reason, name)
	}
}

func TestAMachineKeepsItsClaimFromAnyCopy(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("first")

	served := s.serve("a")
	claim := *served.claims[0].TypedSpec()
	ours, others := service.ForMachine(provider, claim, nil), service.ForMachine("other", claim, nil)

	for name, test := range map[string]struct {
		left observed
		port uint16
	}{
		"the bound claim":            {observed{exposure: served.exposure, claims: served.claims}, 52001},
		"a claim that was not bound": {observed{claims: served.claims}, 52001},
		"the patch request":          {observed{patch: served.patch}, 52001},
		"our Service":                {observed{service: ours}, 52001},
		"another provider's Service": {observed{service: others}, 0},
	} {
		seen := test.left
		seen.id, seen.provider, seen.request = "a", provider, served.request

		// No rule selects it any more.
		chosen := selectMachine(config.Config{}.WithDefaults(), seen)

		assert.Equal(t, test.port, chosen.claim.Port, name)
		assert.Equal(t, test.port != 0, chosen.Selected, name)
	}
}

func TestAMachineThatAReleaseHasShownIsNotHiddenAgain(t *testing.T) {
	t.Parallel()

	for want, edits := range map[resources.EndpointsMode][]func(*infra.ConfigPatchRequest){
		resources.EndpointsStable: {func(*infra.ConfigPatchRequest) {}},
		resources.EndpointsAll: {
			func(patch *infra.ConfigPatchRequest) { patch.Metadata().SetPhase(resource.PhaseTearingDown) },
			func(patch *infra.ConfigPatchRequest) {
				patch.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(allocator.Claim{}))
				require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte("machine: {network: {kubespan: {enabled: true}}}")))
			},
		},
	} {
		for i, edit := range edits {
			s := newSite(t, staticPool)
			seen := s.serve("a")

			hidden := seen.claims[0].TypedSpec()
			hidden.Announcement = resources.Announcement{Mode: resources.EndpointsStable}
			seen.patch.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(*hidden))
			edit(seen.patch)

			assert.Equal(t, want, selectMachine(s.Config, seen).claim.Announcement.Mode, i)
		}
	}
}

func TestARetiredEndpointThatTheStatusLacksIsNoOutsideOne(t *testing.T) {
	t.Parallel()

	seen := newSite(t, staticPool).serve("a")
	seen.exposure = nil

	require.NoError(t, seen.patch.TypedSpec().Value.SetUncompressedData([]byte(strings.Replace(
		string(omnistate.PatchData(seen.patch)), "- 203.0.113.1:52000", "[203.0.113.1:52000, 10.43.0.5:53000]", 1))))

	require.Len(t, seen.announced(), 2)
	assert.Equal(t, endpoints("203.0.113.1:52000"), seen.outside())
}

func TestOfAClaimAndItsCopyOnTheServiceTheLaterCounts(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	seen := s.serve("a")
	seen.kubeErr, seen.claims[0].TypedSpec().Generation = nil, 2

	// What it would get if it had been released, and were exposed again.
	running := observed{id: "a", provider: provider, request: seen.request, requestStatus: seen.requestStatus}
	running.requestStatus.Metadata().SetUpdated(time.Now().Add(-time.Hour))
	anew := selectMachine(s.Config, running).claim.Generation

	for name, test := range map[string]struct {
		served, want   int64
		port, wantPort uint16
	}{
		"an old Service is back":           {served: 1, port: 52001, want: 2, wantPort: 52000},
		"Omni has forgotten a move":        {served: 3, port: 52001, want: 3, wantPort: 52001},
		"it has forgotten there and back":  {served: 4, port: 52000, want: 4, wantPort: 52000},
		"it has forgotten a new selection": {served: anew, port: 52001, want: anew, wantPort: 52001},
	} {
		served := *seen.claims[0].TypedSpec()
		served.Generation, served.Port = test.served, test.port
		seen.service = service.ForMachine(provider, served, nil)

		chosen := selectMachine(s.Config, seen)

		assert.Equal(t, test.want, chosen.claim.Generation, name)
		assert.Equal(t, test.wantPort, chosen.claim.Port, name)
		assert.Equal(t, test.port != test.wantPort, chosen.leftBehind, name)
	}
}
