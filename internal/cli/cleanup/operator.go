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

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// leftBehind is what the Omni UI says of a patch that we leave.
func leftBehind(purpose string) string {
	return "Keeps " + purpose + ". Left by omni-kubespan cleanup, and yours to edit or delete."
}

func (p *planner) clusters() []*group {
	var groups []*group

	for _, id := range slices.Sorted(maps.Keys(p.operator.Patches)) {
		patch := p.operator.Patches[id]
		name := snapshot.Label(patch, omni.LabelCluster)

		if patch.Metadata().Owner() != p.opts.provider.ClusterPatchOwner() || !p.coversCluster(name) {
			continue
		}

		g := &group{title: "cluster " + name}
		cluster := p.operator.Clusters[name]

		switch set, stays := p.setThatStays(name); {
		case stays:
			g.warn(nil, "the patch of the cluster %s stays and keeps KubeSpan on, as its set %s is still exposed.", name, set)
		case cluster == nil || cluster.Metadata().Phase() != resource.PhaseRunning || omnistate.IsVoid(patch.Metadata()):
			g.add("delete", "ConfigPatch", id, tearDown(p.opts.operator, patch))
		case p.opts.disableKubeSpan:
			g.add("delete", "ConfigPatch", id, tearDown(p.opts.operator, patch))
			g.warn(nil, "KubeSpan goes off in the whole cluster %s, unless another patch enables it.", name)
		default:
			g.add("disown", "ConfigPatch", id, p.disown(patch))
			g.warn(omnistate.PatchData(patch), "the patch %s stays, without an owner, and keeps KubeSpan on in the cluster %s. "+
				"If the cluster is exposed again and the patch is unchanged, it is ours again. Until then, "+
				"the next `omnictl cluster template sync` deletes it, unless you add it to the cluster's patches in the template:", id, name)
		}

		groups = append(groups, g)
	}

	return groups
}

func (p *planner) coversCluster(name string) bool {
	return (p.opts.cluster == "" || p.opts.cluster == name) && (p.opts.machineSet == "" || slices.Contains(p.clustersOf(p.opts.machineSet), name))
}

// setThatStays returns a set whose machines go on depending on the cluster's patch.
func (p *planner) setThatStays(cluster string) (string, bool) {
	for _, machine := range p.snapshot.Machines() {
		if machine.Recorded() && p.clusterOf(machine) == cluster && !p.covers(machine) {
			return machine.MachineSet(), true
		}
	}

	return "", false
}

// disown takes the owner off in one write, so that there is no moment without the patch.
func (p *planner) disown(patch *omni.ConfigPatch) action {
	return func(ctx context.Context) error {
		return p.opts.operator.Update(ctx, kubespan.Disown(p.opts.provider, patch, leftBehind("KubeSpan on")), state.WithUpdateOwner(patch.Metadata().Owner()))
	}
}

// leavePatch leaves the machine an unowned patch with what it keeps of its own.
// It is for that machine alone: one for the cluster would reach machines that may have the other form.
func (p *planner) leavePatch(g *group, m *snapshot.Machine, kept talosconfig.Patch) {
	patch := omni.NewConfigPatch(resources.ClusterPatchID("machine-" + m.ID))
	version := kubespan.PatchVersion(m.Request.TypedSpec().Value.GetTalosVersion(), kubespan.Setup{Form: kept.Form, Cluster: recordedCluster(m)})

	// A request keeps its version for life, and the rules show that the machine was upgraded.
	if len(kept.DirectNetworks) > 0 && !version.KnowsRoutingRules() {
		version = talosconfig.FirstWithDocument()
	}

	purpose := "KubeSpan on"
	if !kept.Enable {
		purpose = "the routing rules of directNetworks"
	}

	data, err := kept.Encode(version)
	if err == nil {
		err = patch.TypedSpec().Value.SetUncompressedData(data)
	}

	existing := p.operator.Patches[patch.Metadata().ID()]

	switch {
	case err != nil:
	case m.UUID() == "":
		err = errors.New("its UUID is unknown")
	case existing == nil:
		patch.Metadata().Labels().Set(omni.LabelMachine, m.UUID())
		patch.Metadata().Annotations().Set(omni.ConfigPatchName, "KubeSpan")
		patch.Metadata().Annotations().Set(omni.ConfigPatchDescription, leftBehind(purpose))

		g.add("create", "ConfigPatch", patch.Metadata().ID(), func(ctx context.Context) error { return p.opts.operator.Create(ctx, patch) })
	case !kept.Matches(omnistate.PatchData(existing)) || snapshot.Label(existing, omni.LabelMachine) != m.UUID() || omnistate.IsVoid(existing.Metadata()):
		err = fmt.Errorf("the ConfigPatch %s is in the way", patch.Metadata().ID())
	}

	if err != nil {
		g.refuse("no patch can be left that keeps %s for %s: %v. See to that in a patch of yours, then give --disable-kubespan.", purpose, m.ID, err)

		return
	}

	g.warn(data, "each machine of %s is left a patch of its own that keeps %s. "+
		"A machine that replaces one gets none, unless you add this to the cluster's patches:", m.MachineSet(), purpose)
}

// removeLabels leaves the users' labels in the same resource alone.
func (p *planner) removeLabels(g *group, labels *omni.MachineLabels) {
	uuid := labels.Metadata().ID()
	without := labels.DeepCopy()

	switch changed, empty := p.opts.provider.RemoveMachineLabels(without.Metadata()); {
	case empty:
		g.add("delete", "MachineLabels", uuid, tearDown(p.opts.operator, labels))
	case changed && labels.Metadata().Phase() == resource.PhaseRunning:
		g.add("unlabel", "MachineLabels", uuid, func(ctx context.Context) error { return ignoreNotFound(p.opts.operator.Update(ctx, without)) })
	}
}
