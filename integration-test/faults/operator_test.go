// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file has what the operator key adds: the changes, the checks of each write, and what must hold at rest.

const (
	usersPatch = "500-users"
	usersLabel = "rack"
)

func (w *world) createClusters() {
	for name, talos := range talosOf {
		cluster := omni.NewCluster(name)
		cluster.TypedSpec().Value.TalosVersion = talos

		require.NoError(w.t, w.State.Create(w.t.Context(), cluster))
	}

	for pool, cluster := range clusterOf {
		set := omni.NewMachineSet(setOf(pool))
		set.Metadata().Labels().Set(omni.LabelCluster, cluster)

		require.NoError(w.t, w.State.Create(w.t.Context(), set))
	}
}

// changeUsersPatch gives the new cluster a patch in either form, or in none.
func (w *world) changeUsersPatch() bool {
	text := pick(w.rng,
		"machine:\n  network:\n    kubespan:\n      mtu: 1300\n",
		"apiVersion: v1alpha1\nkind: KubeSpanConfig\nmtu: 1300\n",
		"machine:\n  env:\n    SITE: edge\n",
	)

	require.NoError(w.t, safe.StateModify(w.t.Context(), w.State, omni.NewConfigPatch(usersPatch), func(patch *omni.ConfigPatch) error {
		patch.Metadata().Labels().Set(omni.LabelCluster, clusterNew)

		return patch.TypedSpec().Value.SetUncompressedData([]byte(text))
	}))

	return true
}

// editClusterPatch writes under our owner, as only another installation could.
func (w *world) editClusterPatch() {
	_, err := safe.StateUpdateWithConflicts(w.t.Context(), w.State, omni.NewConfigPatch(resources.ClusterPatchID(clusterOld)).Metadata(),
		func(patch *omni.ConfigPatch) error {
			return patch.TypedSpec().Value.SetUncompressedData([]byte("machine:\n  network:\n    kubespan:\n      enabled: true\n"))
		}, state.WithUpdateOwner(w.Provider.ClusterPatchOwner()))
	if !state.IsNotFoundError(err) {
		require.NoError(w.t, err)
	}
}

// labelMachine can lose a race with an instance.
func (w *world) labelMachine() bool {
	id, ok := w.machineOf(pools...)

	return ok && safe.StateModify(w.t.Context(), w.State, omni.NewMachineLabels(sandbox.MachineUUID(id)), func(labels *omni.MachineLabels) error {
		labels.Metadata().Labels().Set(usersLabel, "7")

		return nil
	}) == nil
}

// observeConfigPatch requires a cluster's patch to stay and to keep KubeSpan on, since no cluster ends here.
func (c *checker) observeConfigPatch(stored *omni.ConfigPatch, gone bool) {
	cluster, _ := stored.Metadata().Labels().Get(omni.LabelCluster)

	switch stored.Metadata().ID() {
	case usersPatch:
		patch := c.readPatch(stored, usersPatch, talosOf[cluster])
		c.noteLocked("the user's patch for the cluster %s: %s", cluster, patch)

		c.usersForms[cluster] = c.usersForms[cluster] || patch.form != ""
	case resources.ClusterPatchID(cluster):
		patch := c.readPatch(stored, "the cluster "+cluster, talosOf[cluster])
		c.noteLocked("our patch for the cluster %s: %s mtu=%d", cluster, patch, patch.mtu)

		if c.clusterPatches[cluster] = true; gone || stored.Metadata().Phase() != resource.PhaseRunning || !patch.enables {
			c.violateLocked("KubeSpan was turned off in the cluster %s", cluster)
		}
	}
}

// checkEnabling lets a machine's patch stop enabling KubeSpan, or go, only once its cluster's does.
func (c *checker) checkEnabling(id string, m *machine, patch talosPatch) {
	if m.patch.enables && !patch.enables && !c.clusterPatches[clusterOf[poolOf(id)]] {
		c.violateLocked("KubeSpan was turned off on %s", id)
	}
}

func (c *checker) observeLabels(change sandbox.Change) {
	labeled := func(res resource.Resource) bool { return res != nil && res.Metadata().Labels().Raw()[usersLabel] != "" }

	if labeled(change.Old) && !labeled(change.New) {
		c.violateLocked("the machine %s lost a user's label", change.Old.Metadata().ID())
	}
}

func (v view) operatorDifference() error {
	if !v.withOperator {
		return nil
	}

	return errors.Join(v.clusterDifference(clusterOld), v.clusterDifference(clusterNew), v.labelsDifference())
}

// clusterDifference requires a cluster with an endpoint to have our patch, and all its patches to have one form.
func (v view) clusterDifference(cluster string) error {
	patch, exists := v.patches[resources.ClusterPatchID(cluster)]
	forms := map[resources.Form]string{patch.form: "our patch"}

	if cluster == clusterNew {
		forms[v.patches[usersPatch].form] = usersPatch
	}

	for _, id := range v.live {
		if clusterOf[poolOf(id)] != cluster || v.exposures[id] == nil {
			continue
		}

		if forms[v.patches[id].form] = id; !exists && len(v.exposures[id].Endpoints) > 0 {
			return fmt.Errorf("the cluster of %s has no patch", id)
		}
	}

	switch delete(forms, ""); {
	case len(forms) > 1:
		return fmt.Errorf("the cluster %s has both forms: %v", cluster, forms)
	case exists && int(patch.mtu) != v.settings.mtu:
		return fmt.Errorf("the patch of the cluster %s has the MTU %d", cluster, patch.mtu)
	}

	return nil
}

// labelsDifference requires our labels on the exposed machines, and on no other.
func (v view) labelsDifference() error {
	list, err := safe.StateListAll[*omni.MachineLabels](v.t.Context(), v.State)
	require.NoError(v.t, err)

	labeled := map[string]map[string]string{}

	for labels := range list.All() {
		if raw := labels.Metadata().Labels().Raw(); slices.ContainsFunc(slices.Collect(maps.Keys(raw)), isOurLabel) {
			labeled[labels.Metadata().ID()] = raw
		}
	}

	for id, exposure := range v.exposures {
		labels, endpoint := labeled[sandbox.MachineUUID(id)], ""
		if len(exposure.Endpoints) > 0 {
			endpoint = exposure.Endpoints[0].String()
		}

		if labels[resources.LabelState] == "" || labels[resources.LabelEndpoint] != endpoint {
			return fmt.Errorf("%s has the labels %v and the endpoints %v", id, labels, exposure.Endpoints)
		}

		delete(labeled, sandbox.MachineUUID(id))
	}

	if len(labeled) > 0 {
		return fmt.Errorf("machines without an exposure have our labels: %v", labeled)
	}

	return nil
}

func isOurLabel(key string) bool {
	return strings.HasPrefix(key, resources.LabelPrefix)
}
