// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers //nolint:testpackage // the controllers are not exported

import (
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/omni/client/pkg/template"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// leftPatch returns the patch of the cluster prod as a provider's cleanup leaves it.
func leftPatch(t *testing.T, provider resources.Provider) *omni.ConfigPatch {
	t.Helper()

	patch := omni.NewConfigPatch(resources.ClusterPatchID("prod"))
	patch.Metadata().Labels().Set(omni.LabelCluster, "prod")
	patch.Metadata().Annotations().Set(omni.ConfigPatchName, "KubeSpan")
	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte("machine:\n    network:\n        kubespan:\n            enabled: true\n")))

	return kubespan.Disown(provider, patch, "left")
}

// throughTemplate returns what the sync of a template writes, into which the patch was exported with all its annotations.
func throughTemplate(t *testing.T, patch *omni.ConfigPatch) *omni.ConfigPatch {
	t.Helper()

	cluster, err := yaml.Marshal(map[string]any{"kind": "Cluster", "name": "prod", "patches": []any{map[string]any{
		"idOverride": patch.Metadata().ID(), "annotations": patch.Metadata().Annotations().Raw(), "inline": string(omnistate.PatchData(patch)),
	}}})
	require.NoError(t, err)

	loaded, err := template.Load(strings.NewReader(string(cluster)))
	require.NoError(t, err)

	synced, err := loaded.Translate()
	require.NoError(t, err)

	for _, res := range synced {
		if res, ok := res.(*omni.ConfigPatch); ok {
			require.NoError(t, res.TypedSpec().Value.SetUncompressedData(omnistate.PatchData(patch)))

			return res
		}
	}

	require.FailNow(t, "the template has no patch")

	return nil
}

func TestClusterPatchThatCleanupLeftIsTakenBack(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		left := leftPatch(t, operatorProvider)
		r.save(left)

		machine := r.startWithCluster()
		assert.Zero(t, r.writes, "no machine is exposed")

		r.choose(machine)
		r.pass(time.Hour)

		patch := r.clusterPatch()
		assert.Equal(t, 1, r.writes)
		assert.Equal(t, operatorProvider.ClusterPatchOwner(), patch.Metadata().Owner())
		assert.Equal(t, omnistate.PatchData(left), omnistate.PatchData(patch))
		assert.Len(t, patch.Metadata().Annotations().Raw(), 2, "its name and its description")

		setup, warnings := r.choose(machine)
		assert.Equal(t, kubespan.Setup{Cluster: "prod", Form: resources.FormLegacy, EnabledBy: resources.EnabledByCluster}, setup)
		assert.Empty(t, warnings)
	})
}

func TestClusterPatchThatAUserHasTakenStaysTheirs(t *testing.T) {
	t.Parallel()

	commented, labelled := leftPatch(t, operatorProvider), leftPatch(t, operatorProvider)

	require.NoError(t, commented.TypedSpec().Value.SetUncompressedData(append(omnistate.PatchData(commented), "# mine\n"...)))
	labelled.Metadata().Labels().Set("team", "network")

	for name, patch := range map[string]*omni.ConfigPatch{
		"edited": commented, "labelled": labelled, "in a template": throughTemplate(t, leftPatch(t, operatorProvider)), "another provider's": leftPatch(t, "other"),
	} {
		t.Run(name, func(t *testing.T) {
			withOperatorRig(t, func(t *testing.T, r *operatorRig) {
				r.save(patch)
				r.choose(r.startWithCluster())
				r.pass(time.Hour)
				assert.Zero(t, r.writes)
			})
		})
	}
}
