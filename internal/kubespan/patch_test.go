// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const deleteLegacy = "machine: {network: {kubespan: {$patch: delete}}}\n---\n"

// withOurPatch returns a cluster with the machine a and our patch.
func withOurPatch(t *testing.T, text string) *fixture {
	t.Helper()

	ours := withText(t, labelled(omni.NewConfigPatch(resources.ClusterPatchID("prod")), omni.LabelCluster, "prod"), text)
	require.NoError(t, ours.Metadata().SetOwner(provider.ClusterPatchOwner()))

	return newFixture(append(slices.Concat(newCluster(), newRequest("a", "1.13.3")), newStatus("uuid-a", "v1.13.3"), ours)...)
}

func TestOurPatchStaysWhileAUsersPatchDeletesItsForm(t *testing.T) {
	t.Parallel()

	for set, want := range map[string]Setup{
		"":        {Cluster: "prod", Form: resources.FormDocument, EnabledBy: resources.EnabledByUser},
		"hosted":  {Cluster: "prod", Form: resources.FormDocument, EnabledBy: resources.EnabledByUser},
		"workers": {Cluster: "prod", Form: resources.FormLegacy, EnabledBy: resources.EnabledByCluster},
	} {
		f, users := withOurPatch(t, legacyOn), labelled(omni.NewConfigPatch("500-migrate"), omni.LabelCluster, "prod")
		if set != "" {
			labelled(users, omni.LabelMachineSet, set)
		}

		f.send(state.Created, withText(t, users, deleteLegacy+documentOn))

		setup, warnings := SetupInSight(f.ask("a", resources.FormUnknown), talosconfig.Patch{}, config.EnableAuto)
		assert.Equal(t, want, setup, set)
		require.Len(t, warnings, 1, set)
		assert.Contains(t, warnings[0].Message, "the patch 500-migrate deletes the legacy form", set)
		assert.Contains(t, warnings[0].Cure, "Remove the `$patch: delete`", set)

		_, needed := f.BeginChange("prod")
		require.False(t, needed, set)

		// No form suits all now, and no machine relies on ours.
		old := newRequest("old", "1.12.4")
		f.send(state.Created, old...)
		f.send(state.Created, withText(t, labelled(omni.NewConfigPatch("600"), omni.LabelCluster, "prod"), documentOn))

		_, needed = f.BeginChange("prod")
		require.False(t, needed, set)

		f.send(state.Destroyed, old...)
		f.send(state.Updated, withText(t, users, documentOn))

		change, _ := f.BeginChange("prod")
		assert.Equal(t, resources.FormDocument, change.Desired.Form, "the cure works: %q", set)
	}
}

func TestADeletionThatComesBeforeOurPatchDoesNotHoldIt(t *testing.T) {
	t.Parallel()

	f := withOurPatch(t, legacyOn)
	f.send(state.Created, withText(t, labelled(omni.NewConfigPatch("050-migrate"), omni.LabelCluster, "prod"), deleteLegacy+documentOn))

	change, _ := f.BeginChange("prod")
	assert.Equal(t, resources.FormDocument, change.Desired.Form)
}

func TestAnOldMachineRemovesOurPatchOnlyWhereItsFormIsNotTheUsers(t *testing.T) {
	t.Parallel()

	for ours, removed := range map[string]bool{documentOn: false, legacyOn: true} {
		f := withOurPatch(t, ours)
		f.send(state.Created, withText(t, labelled(omni.NewConfigPatch("500"), omni.LabelCluster, "prod"), documentOn))
		f.send(state.Created, newRequest("old", "1.12.4")...)

		change, needed := f.BeginChange("prod")
		assert.Equal(t, removed, needed, ours)
		assert.True(t, change.Desired.IsEmpty(), ours)
	}
}
