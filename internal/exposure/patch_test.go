// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWhenAPatchCanBeInTheFirstConfig(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		uuid               string
		requested, written time.Duration
		seenUnjoined, want bool
	}{
		"it has not joined":                  {requested: time.Hour, written: time.Hour, want: true},
		"it has just joined":                 {uuid: "u", requested: time.Minute, written: time.Second, want: true},
		"it was slow to join":                {uuid: "u", requested: time.Hour, written: time.Second, seenUnjoined: true, want: true},
		"it joined while we were down":       {uuid: "u", requested: 2 * time.Minute, written: time.Minute, seenUnjoined: true},
		"an old status was written just now": {uuid: "u", requested: time.Hour, written: time.Second},
	} {
		seen := observed{request: infra.NewMachineRequest("a"), requestStatus: infra.NewMachineRequestStatus("a")}
		seen.requestStatus.TypedSpec().Value.Id = test.uuid
		seen.requestStatus.Metadata().SetCreated(time.Now().Add(-test.requested))
		seen.requestStatus.Metadata().SetUpdated(time.Now().Add(-test.written))

		if test.seenUnjoined {
			seen.exposure = resources.NewKubeSpanExposure(provider, "a")
		}

		assert.Equal(t, test.want, isUnconfigured(seen), name)
	}
}

const hiddenPool = "pools: {default: {type: Static, address: 203.0.113.1, ports: 52000-52001, hairpin: true}}\n" +
	"expose: [{machineSet: cp}]\nkubespan: {endpoints: stable}\n"

func TestAHiddenMachineStopsAnnouncingAPortThatItHasLost(t *testing.T) {
	t.Parallel()

	s := newSite(t, hiddenPool)
	hidden := s.serve("a")
	require.True(t, hidden.patchContent().HideLocalEndpoints)

	s.destroy(hidden.claims[0])
	s.idx.ledger = allocator.New(provider, s.Config, nil, func() {})
	holder := s.serve("b")

	require.NoError(t, s.run("a", false).Err)
	assert.Empty(t, s.read("a").announced())
	assert.True(t, s.read("a").patchContent().Enable)

	s.destroy(holder.claims[0])
	require.NoError(t, s.run("a", false).Err)
	assert.Equal(t, hidden.announced(), s.read("a").announced())
	assert.False(t, s.read("a").patchContent().HideLocalEndpoints, "it has announced its own addresses")
}

func TestAMachineThatAnEarlierReleaseHasShownNeverHidesAgain(t *testing.T) {
	t.Parallel()

	s := newSite(t, hiddenPool)
	hidden := s.serve("a")

	// After a rollback, that release rewrites the patch request and has no reason to touch the claim.
	claim, content := *hidden.claims[0].TypedSpec(), hidden.patchContent()
	claim.Announcement, content.HideLocalEndpoints = resources.Announcement{}, false

	data, err := content.Encode(kubespan.PatchVersion("v1.12.0", kubespan.Setup{}))
	require.NoError(t, err)
	require.NoError(t, hidden.patch.TypedSpec().Value.SetUncompressedData(data))
	hidden.patch.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(claim))
	require.NoError(t, s.Omni.Update(t.Context(), hidden.patch, state.WithUpdateOwner(provider.PatchRequestOwner())))

	require.NoError(t, s.run("a", false).Err)
	assert.Equal(t, content, s.read("a").patchContent())
}

func TestAMachineWhosePatchWentWithItsLastEndpointNeverHidesAgain(t *testing.T) {
	t.Parallel()

	s := newSite(t, hiddenPool)
	s.Config.KubeSpan.KeepRetired = new(false)
	s.serve("a")

	// The cluster's patch enables KubeSpan, so the machine's has nothing left to say.
	seen, around, write, chosen := s.stepInputs("a")
	chosen = chosen.withSetup(s.Chooser, seen, kubespan.Setup{})
	chosen.setup.EnabledBy, chosen.claim.Endpoints = resources.EnabledByCluster, nil

	patch, result := announce(t.Context(), s.Config.KubeSpan, seen, around, write, chosen.announcer(seen, chosen.claim, nil))
	require.NoError(t, result.Err)
	require.Nil(t, patch.request)

	require.NoError(t, s.run("a", false).Err)
	assert.NotEmpty(t, s.read("a").patchContent().Endpoints)
	assert.False(t, s.read("a").patchContent().HideLocalEndpoints)
}

func TestAnInstanceWhoseCacheIsBehindLearnsThatAMachineHasJoined(t *testing.T) {
	t.Parallel()

	s, behind := newSite(t, staticPool), newSite(t, staticPool)
	s.serve("a")

	seen, result := s.observe(t.Context(), behind.Omni, s.idx, "a", false)
	assert.NoError(t, result.Err)
	assert.Equal(t, "uuid-a", seen.machine().MachineID)
}
