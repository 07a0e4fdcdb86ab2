// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package conformance_test

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

func newCluster(id string) *omni.Cluster {
	cluster := omni.NewCluster(id)
	cluster.TypedSpec().Value.TalosVersion = sandbox.DefaultTalosVersion
	cluster.TypedSpec().Value.KubernetesVersion = "1.34.1"

	return cluster
}

func newClusterPatch(t *testing.T, cluster, name string) *omni.ConfigPatch {
	t.Helper()

	patch := newPatch(t, cluster+"-"+name, validPatch)
	patch.Metadata().Labels().Set(omni.LabelCluster, cluster)

	return patch
}

func TestUsersPatchesAreValidated(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	operator := o.ClientAs(o.OperatorKey)

	for text, want := range map[string]codes.Code{
		validPatch: codes.OK,
		"apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n": codes.OK,
		"machine: [nonsense":              codes.InvalidArgument,
		"machine: {unknownField: 1}":      codes.InvalidArgument,
		"cluster: {clusterName: another}": codes.InvalidArgument,
	} {
		assert.Equal(t, want, probe(t, operator, newPatch(t, unique(o, "patch"), text)).write, text)
	}

	patch := newPatch(t, unique(o, "patch"), validPatch)
	create(t, o.State, patch, "")

	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte("machine: [nonsense")))

	err := o.State.Update(t.Context(), patch)
	require.ErrorContains(t, err, "failed to validate")
	assert.True(t, state.IsPhaseConflictError(err), "COSI's client takes a refused update for a phase conflict: %v", err)
}

func TestOwnedClusterPatch(t *testing.T) {
	t.Parallel()

	const owner = "omni-kubespan"

	o := harness.NewOmni(t, harness.WithStandInOptions(sandbox.Options{ClusterDeletion: true}))
	st, cluster := o.StateAs(o.OperatorKey), newCluster(unique(o, "cluster"))
	owned, unowned := newClusterPatch(t, cluster.Metadata().ID(), "owned"), newClusterPatch(t, cluster.Metadata().ID(), "unowned")

	create(t, st, cluster, "")
	create(t, st, owned, owner)
	create(t, st, unowned, "")
	harness.WaitResource(o, cluster, func(cluster *omni.Cluster) bool { return cluster.Metadata().Finalizers().Has(sandbox.ClusterFinalizer) })

	assert.True(t, state.IsOwnerConflictError(st.Destroy(t.Context(), owned.Metadata())), "a user cannot delete it")
	assert.True(t, state.IsOwnerConflictError(st.Update(t.Context(), harness.WaitResource(o, owned))), "a user cannot edit it")

	require.NoError(t, st.AddFinalizer(t.Context(), cluster.Metadata(), "test"))

	_, err := st.Teardown(t.Context(), cluster.Metadata())
	require.NoError(t, err)

	harness.WaitResource(o, cluster, tearingDown)

	err = st.Create(t.Context(), newClusterPatch(t, cluster.Metadata().ID(), "late"))
	assert.Equal(t, codes.InvalidArgument, status.Code(err), "a cluster that is being deleted takes no new patch: %v", err)

	require.NoError(t, st.RemoveFinalizer(t.Context(), cluster.Metadata(), "test"))
	o.WaitGone(cluster.Metadata())
	o.WaitGone(unowned.Metadata())

	assert.False(t, tearingDown(harness.WaitResource(o, owned)), "it neither holds up the cluster's deletion nor goes with it")
}

func TestMachineLabels(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st := o.StateAs(o.OperatorKey)

	labels := omni.NewMachineLabels(sandbox.MachineUUID(unique(o, "machine")))
	labels.Metadata().Labels().Set("omni-kubespan.dev/endpoint", "[2001:db8::1]:52000")
	create(t, st, labels, "")

	stale := labels.DeepCopy()

	_, err := safe.StateUpdateWithConflicts(t.Context(), o.State, labels.Metadata(), func(labels *omni.MachineLabels) error {
		labels.Metadata().Labels().Set("rack", "7")

		return nil
	})
	require.NoError(t, err)

	assert.True(t, state.IsConflictError(st.Update(t.Context(), stale)), "a stale write cannot undo a user's edit")

	edited := harness.WaitResource(o, labels, func(labels *omni.MachineLabels) bool { return labels.Metadata().Labels().Len() > 1 })
	assert.Equal(t, map[string]string{"omni-kubespan.dev/endpoint": "[2001:db8::1]:52000", "rack": "7"}, edited.Metadata().Labels().Raw())
}
