// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package kubespan keeps what the Operator key shows of each cluster: its KubeSpan patches, its Talos versions, and which machines are in it.
//
// It is built from watch events alone, since Omni's reads of these types lag. Of users' patches it keeps a summary, never the text.
// The machine and the cluster controller both decide under its lock, so that neither overlooks a write that the other is about to make.
package kubespan

import (
	"cmp"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// View is safe for concurrent use. Ask it nothing before all its kinds have been listed.
type View struct {
	onMachine, onCluster func(resource.ID)

	tree     tree
	clusters map[resource.ID]*cluster
	touched  map[resource.ID]*cluster
	// requested has the Talos version of each machine request.
	requested map[resource.ID]string

	provider resources.Provider
	cfg      config.KubeSpan
	mu       sync.Mutex
}

type cluster struct {
	// patch is set if we are the holder.
	patch *omni.ConfigPatch
	// echo is open from the decision to write the patch until the next event for it.
	echo      chan struct{}
	failure   resources.Condition
	plan      ClusterPlan
	patchForm resources.Form
	holder    Holder
	phase     ClusterPhase
	// stalled means that a machine has had to wait for the echo.
	stalled bool
}

// New returns an empty view. It calls onMachine with the request and onCluster with the cluster that should be decided anew. They must not block.
func New(provider resources.Provider, cfg config.KubeSpan, onMachine, onCluster func(resource.ID)) *View {
	v := &View{
		provider: provider, cfg: cfg, onMachine: onMachine, onCluster: onCluster,
		clusters: map[resource.ID]*cluster{}, touched: map[resource.ID]*cluster{}, requested: map[resource.ID]string{},
	}

	v.tree = tree{nodes: map[key]*node{}, bySource: map[source][]*entry{}, touched: func(id resource.ID) { v.touch(id) }}

	return v
}

// Machine lets choose decide a machine's form, and holds the cluster's patch to it until it is asked again.
func (v *View) Machine(machine allocator.Machine, choose func(Sight) resources.Form) {
	v.mu.Lock()
	defer v.unlock()

	// The caller's watches may be ahead of ours, so the path starts from what the caller knows.
	var (
		request = v.tree.nodes[keyOf(levelRequest, machine.RequestID)]
		joined  = v.tree.nodes[keyOf(levelMachine, machine.MachineID)]
		set     = v.tree.nodes[keyOf(levelSet, machine.MachineSet)]
		root    *node
		sight   Sight
	)

	if joined != nil && joined.parent != nil {
		set = joined.parent
	}

	if set != nil && set.parent != nil {
		root = set.parent

		c := v.cluster(root.key.id)
		c.stalled = c.echo != nil
		sight.Plan, sight.Changing = v.plan(root.key.id, c), c.stalled
	}

	sight.Applying = foreign(request, joined, set, root)

	var reported bool

	if sight.Talos, reported = v.versionOf(machine.MachineID); !reported {
		sight.Talos, _ = talosconfig.ParseVersion(machine.TalosVersion) //nolint:errcheck // the zero version knows no document
	}

	v.tree.put(decisionOf(machine.RequestID), exposedEntry(machine.RequestID, choose(sight)))
}

// WakeExposed wakes all exposed machines. A new view needs that, as it wakes only those that have asked it.
func (v *View) WakeExposed() {
	v.mu.Lock()
	defer v.mu.Unlock()

	for _, entries := range v.tree.bySource {
		if entries[0].fact.kind == factExposed {
			v.onMachine(entries[0].at.id)
		}
	}
}

// Change is a difference between our patch for a cluster and what it should be.
type Change struct {
	// Stored is nil if there is no patch. It is read-only.
	Stored *omni.ConfigPatch
	// Seen is closed once the view has the next event for the patch.
	Seen <-chan struct{}
	// Desired is empty if there should be none.
	Desired       talosconfig.Patch
	Lowest        talosconfig.Version
	ClusterAbsent bool
}

// BeginChange returns the write that a cluster's patch needs, if any. The cluster's machines then stand still until it is seen, or until EndChange.
func (v *View) BeginChange(id resource.ID) (Change, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()

	c := v.clusters[id]
	if c == nil {
		return Change{}, false
	}

	summary := v.summary(id, c)

	desired := ClusterPatch(summary, v.cfg, func() bool { return v.relied(id) })
	if (c.patch == nil && desired.IsEmpty()) || (c.patch != nil && says(c.patch, desired)) {
		return Change{}, false
	}

	c.echo = make(chan struct{})

	return Change{Stored: c.patch, Desired: desired, Seen: c.echo, Lowest: summary.Lowest, ClusterAbsent: c.phase == ClusterAbsent}, true
}

// EndChange follows every BeginChange. An error is reported on the cluster's machines until a later call has none.
func (v *View) EndChange(id resource.ID, err error) {
	v.mu.Lock()
	defer v.unlock()

	c := v.clusters[id]
	if c == nil {
		return
	}

	c.echo = nil

	switch {
	case err == nil:
		c.failure = resources.Condition{}
	case c.failure.Reason == "": // the text may differ on each try
		c.failure = resources.ReasonClusterPatchFailed.Because("%v", err)
	}

	v.replan(id, c)
}

func says(patch *omni.ConfigPatch, desired talosconfig.Patch) bool {
	return !desired.IsEmpty() && patch.Metadata().Phase() == resource.PhaseRunning && desired.Matches(omnistate.PatchData(patch))
}

func (v *View) cluster(id resource.ID) *cluster {
	if v.clusters[id] == nil {
		v.clusters[id] = &cluster{}
	}

	return v.clusters[id]
}

func (v *View) touch(id resource.ID) *cluster {
	v.touched[id] = v.cluster(id)

	return v.touched[id]
}

// unlock first wakes those whom the changes made under the lock concern.
func (v *View) unlock() {
	defer v.mu.Unlock()

	for id, c := range v.touched {
		v.replan(id, c)
		v.onCluster(id)
	}

	clear(v.touched)
}

// replan visits a cluster's machines only if the plan has changed, which one machine's coming or going hardly ever does.
func (v *View) replan(id resource.ID, c *cluster) {
	at := keyOf(levelCluster, id)

	if plan := v.plan(id, c); plan != c.plan || (c.stalled && c.echo == nil) {
		c.plan, c.stalled = plan, false

		v.below(at, v.wakeMachine)
	}

	if v.tree.nodes[at] == nil && c.phase == ClusterAbsent && c.holder == HeldByNobody && c.echo == nil {
		delete(v.clusters, id)
	}
}

func (v *View) plan(id resource.ID, c *cluster) ClusterPlan {
	plan := PlanCluster(v.summary(id, c), v.cfg.Enable)
	plan.Problem = cmp.Or(c.failure, plan.Problem)

	return plan
}

// below visits the machine requests at or below a node.
func (v *View) below(at key, visit func(request resource.ID)) {
	v.tree.nodes[at].walk(func(n *node) bool {
		if n.key.level == levelRequest {
			visit(n.key.id)
		}

		return true
	})
}

// wakeMachine wakes a request if it has asked this view for a decision.
func (v *View) wakeMachine(request resource.ID) {
	if _, asked := v.tree.bySource[decisionOf(request)]; asked {
		v.onMachine(request)
	}
}
