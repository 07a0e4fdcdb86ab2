// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// leftBehind is what the Omni UI says of a patch that we leave.
const leftBehind = "Keeps KubeSpan on. Left by omni-kubespan cleanup, and yours to edit or delete."

func (s *surveyor) surveyClusters() {
	for _, id := range slices.Sorted(maps.Keys(s.operator.Patches)) {
		patch := s.operator.Patches[id]
		name := snapshot.Label(patch, omni.LabelCluster)

		if patch.Metadata().Owner() != s.opts.Provider.ClusterPatchOwner() || !s.coversCluster(name) {
			continue
		}

		g := &group{title: "cluster " + name}

		switch cluster := s.operator.Clusters[name]; {
		case cluster == nil || cluster.Metadata().Phase() != resource.PhaseRunning || patch.Metadata().Phase() != resource.PhaseRunning:
			g.add("delete", "ConfigPatch", id, tearDown(s.opts.Operator, patch))
		case s.opts.DisableKubeSpan:
			g.add("delete", "ConfigPatch", id, tearDown(s.opts.Operator, patch))
			s.warn(nil, "KubeSpan goes off in the whole cluster %s, unless another patch enables it.", name)
		default:
			g.add("disown", "ConfigPatch", id, disown(s.opts.Operator, patch))
			s.warn(omnistate.PatchData(patch), "the patch %s stays, without an owner, and keeps KubeSpan on in the cluster %s. "+
				"The next `omnictl cluster template sync` deletes it, unless you add it to the cluster's patches in the template:", id, name)
		}

		s.addGroup(stageClusters, g)
	}
}

// coversCluster reports whether the cluster's patch is to be given up, which it is not while machines that stay depend on it.
func (s *surveyor) coversCluster(name string) bool {
	if s.opts.Cluster != "" && s.opts.Cluster != name {
		return false
	}

	if s.opts.MachineSet == "" {
		return true
	}

	if !slices.Contains(s.clustersOf(s.opts.MachineSet), name) {
		return false
	}

	for _, machine := range s.inventory.Machines() {
		if set := machine.MachineSet(); machine.Recorded() && set != s.opts.MachineSet && s.clusterOf(machine) == name {
			s.warn(nil, "the patch of the cluster %s stays and keeps KubeSpan on, as its set %s is still exposed.", name, set)

			return false
		}
	}

	return true
}

// disown takes the owner off in one write, so that there is no moment without the patch.
func disown(st state.State, patch *omni.ConfigPatch) func(context.Context) error {
	return func(ctx context.Context) error {
		md := patch.Metadata().Copy()

		// An owner cannot be unset, so the rest is copied to new metadata.
		unowned := omni.NewConfigPatch(md.ID())
		unowned.TypedSpec().Value = patch.TypedSpec().Value
		unowned.Metadata().SetVersion(md.Version())
		unowned.Metadata().SetCreated(md.Created())
		unowned.Metadata().Finalizers().Set(*md.Finalizers())

		*unowned.Metadata().Labels(), *unowned.Metadata().Annotations() = *md.Labels(), *md.Annotations()

		unowned.Metadata().Labels().Delete(resources.LabelOwner)
		unowned.Metadata().Annotations().Set(omni.ConfigPatchDescription, leftBehind)

		return st.Update(ctx, unowned, state.WithUpdateOwner(md.Owner()))
	}
}

// keepKubeSpan leaves the machine an unowned patch with what its own said of KubeSpan.
// It is for that machine alone: one for the cluster would reach machines that may have the other form.
func (s *surveyor) keepKubeSpan(g *group, m *snapshot.Machine, own talosconfig.Patch) {
	kept := talosconfig.Patch{Form: own.Form, Enable: true, MTU: own.MTU}
	patch := omni.NewConfigPatch("100-kubespan-machine-" + m.ID)

	var data []byte

	version, err := talosconfig.ParseVersion(m.Request.TypedSpec().Value.GetTalosVersion())
	if err == nil {
		// A request keeps its version for life. This form was chosen for the one to which the Operator key saw the machine upgraded.
		if recordedCluster(m) != "" && !version.Knows(own.Form) {
			version = talosconfig.FirstWithDocument()
		}

		data, err = kept.Encode(version)
	}

	if err == nil {
		err = patch.TypedSpec().Value.SetUncompressedData(data)
	}

	existing := s.operator.Patches[patch.Metadata().ID()]

	switch {
	case err != nil:
	case m.UUID() == "":
		err = errors.New("its UUID is unknown")
	case existing == nil:
		patch.Metadata().Labels().Set(omni.LabelMachine, m.UUID())
		patch.Metadata().Annotations().Set(omni.ConfigPatchName, "KubeSpan")
		patch.Metadata().Annotations().Set(omni.ConfigPatchDescription, leftBehind)

		g.add("create", "ConfigPatch", patch.Metadata().ID(), func(ctx context.Context) error { return s.opts.Operator.Create(ctx, patch) })
	case !kept.Matches(omnistate.PatchData(existing)) || snapshot.Label(existing, omni.LabelMachine) != m.UUID() ||
		existing.Metadata().Phase() != resource.PhaseRunning:
		err = fmt.Errorf("the ConfigPatch %s is in the way", patch.Metadata().ID())
	}

	if err != nil {
		s.refuse("no patch can be left that keeps KubeSpan on for %s: %v. Enable it in a patch of yours, then give --disable-kubespan.", m.ID, err)

		return
	}

	s.warn(data, "each machine of %s is left a patch of its own that keeps KubeSpan on. "+
		"A machine that replaces one gets none, unless you add this to the cluster's patches:", m.MachineSet())
}

// removeLabels leaves the users' labels in the same resource alone.
func (s *surveyor) removeLabels(g *group, uuid resource.ID) {
	labels := s.operator.Labels[uuid]
	if labels == nil {
		return
	}

	delete(s.operator.Labels, uuid)

	without := labels.DeepCopy()

	switch changed, empty := s.opts.Provider.RemoveMachineLabels(without.Metadata()); {
	case empty:
		g.add("delete", "MachineLabels", uuid, tearDown(s.opts.Operator, labels))
	case changed && labels.Metadata().Phase() == resource.PhaseRunning:
		g.add("unlabel", "MachineLabels", uuid, func(ctx context.Context) error { return ignoreNotFound(s.opts.Operator.Update(ctx, without)) })
	}
}

// surveyStrayLabels covers the machines that nothing else leads to any more.
func (s *surveyor) surveyStrayLabels() {
	if s.opts.narrowed() {
		return
	}

	for _, uuid := range slices.Sorted(maps.Keys(s.operator.Labels)) {
		g := &group{title: "machine " + uuid + " (only its labels are left)"}

		s.removeLabels(g, uuid)
		s.addGroup(stageMachines, g)
	}
}
