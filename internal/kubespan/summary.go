// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"context"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/gen/ensure"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The resources that exist only in this process. Each has its cluster's ID.
const (
	LocalNamespace     resource.Namespace = "omni-kubespan-clusters"
	ClusterSummaryType resource.Type      = "ClusterSummaries.omni-kubespan.dev"
	PatchStatusType    resource.Type      = "ClusterPatchStatuses.omni-kubespan.dev"
)

// ClusterSummary is what the Index tells the cluster's patch controller and the cluster's machines.
type ClusterSummary = typed.Resource[Cluster, local]

// NewClusterSummary returns an empty summary.
func NewClusterSummary(cluster resource.ID) *ClusterSummary {
	return typed.NewResource[Cluster, local](resource.NewMetadata(LocalNamespace, ClusterSummaryType, cluster, resource.VersionUndefined), Cluster{})
}

// DeepCopy implements typed.DeepCopyable. The stored patch is read-only, and so is shared.
func (c Cluster) DeepCopy() Cluster { return c }

// PatchStatus is what the cluster's patch controller tells the cluster's machines. It exists only while there is something to tell.
type PatchStatus = typed.Resource[PatchStatusSpec, local]

// NewPatchStatus returns an empty status.
func NewPatchStatus(cluster resource.ID) *PatchStatus {
	return typed.NewResource[PatchStatusSpec, local](resource.NewMetadata(LocalNamespace, PatchStatusType, cluster, resource.VersionUndefined), PatchStatusSpec{})
}

// PatchStatusSpec is the state of the writes to a cluster's patch.
type PatchStatusSpec struct {
	// Failure says why the patch is not as it should be.
	Failure resources.Condition
	// Replacing is the revision of the patch that a write is about to replace, or has just. It is zero if there is no such write.
	Replacing int
	// Form is the one that this write gives the patch.
	Form resources.Form
}

// DeepCopy implements typed.DeepCopyable.
func (s PatchStatusSpec) DeepCopy() PatchStatusSpec { return s }

// Changing reports whether there is a write that the summary does not show yet.
func (s PatchStatusSpec) Changing(c Cluster) bool {
	return s.Replacing != 0 && s.Replacing == c.Revision
}

// local has no definition, as nothing serves these resources.
type local struct{}

func (local) ResourceDefinition() meta.ResourceDefinitionSpec { return meta.ResourceDefinitionSpec{} }

// SpecOf reads a local resource. Its spec is zero if there is none.
func SpecOf[T typed.DeepCopyable[T]](ctx context.Context, reader omnistate.Reader, like *typed.Resource[T, local]) (T, error) {
	found, err := omnistate.Find(ctx, reader, like)

	return *cmp.Or(found, like).TypedSpec(), err
}

// invalidate has the summary of the cluster around a scope made anew.
func (x *Index) invalidate(at scope) {
	switch {
	case at.id == "":
	case at.level == levelCluster:
		x.stale[at.id] = struct{}{}
	case at.level == levelSet:
		x.invalidate(clusterScope(x.clusterOf.parent[at.id]))
	case at.level == levelMachine:
		set := x.setOfMachine(at.id)
		x.place(at, set)

		for request := range x.machineOf.in(at.id) {
			x.place(requestScope(request), set)
		}
	case x.machineOf.parent[at.id] != "":
		x.invalidate(machineScope(x.machineOf.parent[at.id]))
	default:
		x.place(at, x.setOfRequest(at.id))
	}
}

// setOfMachine presumes that a machine is for the set that asked for it, until Omni has put it in one.
func (x *Index) setOfMachine(machine resource.ID) resource.ID {
	var presumed resource.ID

	for request := range x.machineOf.in(machine) {
		presumed = max(presumed, x.setOfRequest(request))
	}

	return cmp.Or(x.assigned[machine], presumed)
}

func (x *Index) setOfRequest(request resource.ID) resource.ID {
	return cmp.Or(x.requests[request].set, x.reserved[request].set)
}

// place moves a machine or a request to a set.
func (x *Index) place(at scope, set resource.ID) {
	x.invalidate(setScope(x.setOf.move(at, set)))
	x.invalidate(setScope(set))
}

// addMember adds a machine or a request to its cluster's summary, and reports whether a patch for it alone sets `enabled`.
func (x *Index) addMember(c *Cluster, at scope) (switched bool) {
	if at.level == levelMachine {
		c.Lowest = lower(c.Lowest, x.versions[at.id])
	} else {
		recorded, reserved := x.recorded[at.id], x.reserved[at.id]
		c.Ours, c.Exposed = c.Ours.Union(recorded.forms).Union(reserved.forms), c.Exposed || recorded.exposed

		// A request's version counts until its machine reports one, as the machine may be upgraded and the request is not.
		if _, reported := x.versions[x.machineOf.parent[at.id]]; !reported {
			c.Lowest = lower(c.Lowest, seenWith(x.requests[at.id].version, recorded.forms.Only()))
		}
	}

	for _, p := range x.patches.byScope[at] {
		switched = switched || p.Enabled != talosconfig.Unset

		switch p.author {
		case byUser:
			c.Anywhere.Add("", talosconfig.Summary{Forms: p.Forms, Deletes: p.Deletes})
		case byPeer:
			c.Peers = c.Peers.Union(p.Forms)
		case byUs:
			c.Ours, c.Hiding = c.Ours.Union(p.Forms), c.Hiding.Union(onlyIf(p.Network.FiltersEndpoints, p.Forms))
		}
	}

	return switched
}

// summarize returns the zero summary for a cluster that nothing refers to.
func (x *Index) summarize(id resource.ID) Cluster {
	record, known := x.clusters[id]
	if !known && len(x.clusterOf.children[id]) == 0 {
		return Cluster{}
	}

	c := Cluster{
		ID: id, Phase: record.phase, Lowest: record.version, Everywhere: x.patches.foreign(clusterScope(id)),
		Holder: record.holder, PatchForm: record.patchForm, Stored: record.stored, Left: record.left, Revision: record.revision,
	}

	switchedInCluster := x.addPatches(&c.Anywhere, clusterScope(id))

	for set := range x.clusterOf.in(id) {
		switchedInSet := x.addPatches(&c.Anywhere, setScope(set))
		offInSet := x.patches.foreign(clusterScope(id), setScope(set)).discoveryOffBy(record.version)
		c.DiscoveryOffBy = max(c.DiscoveryOffBy, offInSet)

		for at := range x.setOf.in(set) {
			off := offInSet
			if slices.ContainsFunc(x.patches.byScope[at], func(p patch) bool { return p.Network.Discovery != talosconfig.Discovery{} }) {
				off = x.patches.foreign(clusterScope(id), setScope(set), at).discoveryOffBy(record.version)
			}

			// A patch request does not count: Omni applies none.
			unswitched := !x.addMember(&c, at) && at.level == levelMachine && !switchedInSet && !switchedInCluster
			c.Relied = c.Relied || (unswitched && off == "" && c.PatchForm != resources.FormUnknown)
			c.DiscoveryOffBy = max(c.DiscoveryOffBy, off)
		}
	}

	return c
}

// addPatches adds the forms and the deletions of a scope's patches to the sum, and reports whether one of them sets `enabled`.
func (x *Index) addPatches(sum *Foreign, at scope) (switched bool) {
	for _, p := range x.patches.byScope[at] {
		sum.Add(p.id, talosconfig.Summary{Forms: p.Forms, Deletes: p.Deletes})

		switched = switched || p.Enabled != talosconfig.Unset
	}

	return switched
}

// seenWith returns the version of a machine that was given a form. Its request keeps its version for life, and its status may be missing for a while.
func seenWith(requested talosconfig.Version, form resources.Form) talosconfig.Version {
	if !requested.Knows(form) {
		return talosconfig.FirstWithDocument()
	}

	return requested
}

// lower returns the lower of two versions. The zero version is an unknown one.
func lower(a, b talosconfig.Version) talosconfig.Version {
	var unknown talosconfig.Version

	if a == unknown || (b != unknown && b.Before(a)) {
		return b
	}

	return a
}

// publish writes the summaries that have changed. It wakes a cluster's machines only if the plan has, which one machine's
// coming or going hardly ever does. The writes cannot fail: the state is in memory, and nothing else writes summaries.
func (x *Index) publish() {
	if !x.listed {
		return
	}

	ctx := context.Background()

	for id := range x.stale {
		old, now := x.published(id), x.summarize(id)

		switch {
		case old == now:
		case now == Cluster{}:
			ensure.NoError(x.local.Destroy(ctx, NewClusterSummary(id).Metadata()))
		default:
			ensure.NoError(safe.StateModify(ctx, x.local, NewClusterSummary(id), func(summary *ClusterSummary) error {
				*summary.TypedSpec() = now

				return nil
			}))
		}

		if PlanCluster(old, x.enable) != PlanCluster(now, x.enable) {
			x.wake(clusterScope(id))
		}
	}

	clear(x.stale)
}

func (x *Index) published(cluster resource.ID) Cluster {
	return ensure.Value(SpecOf(context.Background(), x.local, NewClusterSummary(cluster)))
}

// wake wakes our requests in a scope.
func (x *Index) wake(at scope) {
	switch at.level {
	case levelCluster:
		for set := range x.clusterOf.in(at.id) {
			x.wake(setScope(set))
		}
	case levelSet:
		for member := range x.setOf.in(at.id) {
			if member.level == levelRequest {
				x.wake(member)
			}
		}
	case levelMachine, levelClusterMachine:
		for request := range x.machineOf.in(at.id) {
			x.wake(requestScope(request))
		}
	case levelRequest:
		if x.requests[at.id].ours {
			x.wakeMachine(at.id)
		}
	}
}

// start makes the first summaries, and wakes all our requests and all sets. The lock must be held.
func (x *Index) start() {
	x.listed = true
	x.publish()

	for request := range x.requests {
		x.wake(requestScope(request))
	}

	x.wakeAllSets()
}

// stateFor returns what the operator key shows around a machine. The caller's watches may be ahead of ours, so it starts from what the caller knows.
func (x *Index) stateFor(m Machine) ClusterState {
	x.mu.Lock()
	defer x.mu.Unlock()

	set := cmp.Or(x.setOfMachine(m.MachineID), m.MachineSet)
	id := x.clusterOf.parent[set]
	cluster, status := x.published(id), ensure.Value(SpecOf(context.Background(), x.local, NewPatchStatus(id)))

	plan := onlyIf(id != "", PlanCluster(cluster, x.enable))
	plan.Problem = cmp.Or(status.Failure, plan.Problem)

	return ClusterState{
		Plan:     plan,
		Applying: x.patches.foreign(clusterScope(id), setScope(set), machineScope(m.MachineID), requestScope(m.RequestID)),
		Talos:    cmp.Or(x.versions[m.MachineID], PatchVersion(m.TalosVersion, m.Recorded)),
		Stage:    x.stages[m.MachineID],
		Revision: cluster.Revision,
		Changing: status.Changing(cluster),
		NextForm: status.Form,
	}
}

// reserve counts a form, and that of the machine's patch request, in the cluster's summary until the machine's next choice.
func (x *Index) reserve(m Machine, form resources.Form) {
	x.mu.Lock()
	defer x.mu.Unlock()

	forms := talosconfig.FormsOf(form).Union(talosconfig.FormsOf(m.Patch.Form))

	if put(x.reserved, m.RequestID, formUse{set: m.MachineSet, forms: forms}) {
		x.invalidate(requestScope(m.RequestID))
		x.publish()
	}
}
