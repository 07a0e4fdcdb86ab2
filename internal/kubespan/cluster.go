// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Holder says whose patch has the ID of a cluster's KubeSpan patch.
type Holder uint8

// The holders of that ID.
const (
	HeldByNobody Holder = iota
	HeldByUs
	// HeldByPeer is the omni-kubespan of another provider.
	HeldByPeer
	HeldByUser
)

// ClusterPhase is how far a cluster is in its life.
type ClusterPhase uint8

// The phases of a cluster.
const (
	ClusterAbsent ClusterPhase = iota
	ClusterRunning
	ClusterDeleting
)

// Foreign sums up some of the users' patches. Those that providers request count as users', unless an omni-kubespan wrote them.
type Foreign struct {
	// LegacyBy and DocumentBy name a patch in each form, where a name is known. EnabledBy names the last that sets `enabled`.
	LegacyBy, DocumentBy, EnabledBy resource.ID
	// DeletedBy names a patch that deletes a form.
	DeletedBy resource.ID
	// DiscoveryBy and FirewallBy name the last patch that turns discovery off, and the last that closes KubeSpan's port.
	DiscoveryBy, FirewallBy resource.ID

	talosconfig.Summary
}

// Add takes in the next patch, in Omni's order.
func (f *Foreign) Add(id resource.ID, patch talosconfig.Summary) {
	f.Forms, f.Network = f.Forms.Union(patch.Forms), f.Network.Then(patch.Network)

	if patch.Forms.Legacy {
		f.LegacyBy = max(f.LegacyBy, id)
	}

	if patch.Forms.Document {
		f.DocumentBy = max(f.DocumentBy, id)
	}

	if patch.Deletes.Any() {
		f.Deletes, f.DeletedBy = f.Deletes.Union(patch.Deletes), max(f.DeletedBy, id)
	}

	if patch.Enabled != talosconfig.Unset {
		f.Enabled, f.EnabledBy = patch.Enabled, id
	}

	if patch.Network.Discovery.TurnsOff() {
		f.DiscoveryBy = id
	}

	if patch.Network.Firewall.Access() == talosconfig.Closed {
		f.FirewallBy = id
	}
}

// discoveryOffBy names the patch that turns discovery off, if that is off in the end.
func (f Foreign) discoveryOffBy(version talosconfig.Version) resource.ID {
	return onlyIf(f.Network.Discovery.IsOff(version), f.DiscoveryBy)
}

// firewall warns of an ingress firewall that lets nobody reach KubeSpan. From its second line on, the cure may be a patch.
func (f Foreign) firewall() []resources.Condition {
	if f.Network.Firewall.Access() != talosconfig.Closed {
		return nil
	}

	closed := resources.ReasonFirewallClosed.Because("the patch %s has the ingress firewall drop all that comes for KubeSpan, on UDP 51820", f.FirewallBy)

	// Otherwise it is a rule that drops it, and no further rule undoes that.
	if f.Network.Firewall.Blocks == talosconfig.On {
		closed.Cure = "Add this patch beside that one. WireGuard answers only the cluster's own machines.\n" + talosconfig.FirewallPatch(nil)
	}

	return []resources.Condition{closed}
}

func (f Foreign) conflict() resources.Condition {
	return resources.ReasonKubeSpanFormConflict.Because("%s has machine.network.kubespan and %s has KubeSpanConfig",
		patchName(f.LegacyBy), patchName(f.DocumentBy))
}

func (f Foreign) tooNew(version talosconfig.Version) resources.Condition {
	return resources.ReasonKubeSpanFormConflict.Because("%s has KubeSpanConfig, which the cluster's machines with Talos %s do not know",
		patchName(f.DocumentBy), version)
}

func (f Foreign) deletion(form resources.Form) resources.Condition {
	problem := resources.ReasonKubeSpanFormConflict.Because(
		"%s deletes the %s form and would fail without it, so the cluster's KubeSpan patch stays in that form", patchName(f.DeletedBy), form)
	problem.Cure = "Remove the `$patch: delete` from that patch. The cluster's patch then moves to the form of yours."

	return problem
}

func noDiscovery(by resource.ID) resources.Condition {
	return resources.ReasonDiscoveryDisabled.Because(
		"the patch %s turns discovery off, and KubeSpan needs it: we enable KubeSpan neither for the whole cluster nor where that patch applies", by)
}

func patchName(id resource.ID) string {
	if id == "" {
		return "a single machine's patch"
	}

	return "the patch " + id
}

// Cluster is what the operator key shows of a cluster.
type Cluster struct {
	ID resource.ID
	// Stored is our patch for the cluster, or nil. It is read-only.
	Stored *omni.ConfigPatch
	// Left is the one that `cleanup` has left, while nobody has changed it, or nil. It counts as a user's, and is read-only too.
	Left *omni.ConfigPatch
	// Revision changes with each event on the patch that has that ID, whoever holds it.
	Revision int
	// PatchForm is the form of the cluster's KubeSpan patch, if we or a peer hold it.
	PatchForm resources.Form
	// Anywhere are the users' patches of all scopes, and Everywhere those of the whole cluster.
	Anywhere, Everywhere Foreign
	// Lowest is the lowest Talos version of the cluster, its machines and its pending requests.
	Lowest talosconfig.Version
	// Ours are the forms that our machines have or are about to get. Peers are those of the machines of other providers' omni-kubespan.
	Ours, Peers talosconfig.Forms
	// Hiding are the forms in which our machines' patches hide their own addresses.
	Hiding talosconfig.Forms
	// DiscoveryOffBy names a patch that leaves a machine set or a machine without discovery.
	DiscoveryOffBy resource.ID
	Holder         Holder
	Phase          ClusterPhase
	// Exposed means that one of our machines in the cluster has an endpoint.
	Exposed bool
	// Relied means that some machine has discovery, and KubeSpan by the cluster's patch alone.
	Relied bool
}

// pinned reports whether a user's patch deletes what the cluster's patch adds, and so fails if that goes or changes its form.
func (c Cluster) pinned() bool {
	return c.Anywhere.Deletes.Has(c.PatchForm)
}

// ClusterPlan is all that a machine needs to know of its cluster.
type ClusterPlan struct {
	Problem resources.Condition
	Cluster resource.ID
	// Form is the one that the whole cluster has, or moves to. It is unknown where none suits all machines.
	Form      resources.Form
	PatchForm resources.Form
	Holder    Holder
	// LacksDiscovery means that the cluster's patch would reach a machine that cannot have KubeSpan.
	LacksDiscovery bool
}

// PlanCluster chooses a cluster's form.
func PlanCluster(c Cluster, enable config.Enable) ClusterPlan {
	plan := ClusterPlan{Cluster: c.ID, PatchForm: c.PatchForm, Holder: c.Holder, LacksDiscovery: c.DiscoveryOffBy != ""}

	if c.Anywhere.Forms.Any() {
		// A patch for the whole cluster decides: whatever has the other form is invalid with or without us.
		plan.Form = cmp.Or(c.Everywhere.Forms.Only(), c.Anywhere.Forms.Only())

		if c.Anywhere.Forms.Both() {
			plan.Problem = c.Anywhere.conflict()
		}

		if !c.Lowest.Knows(plan.Form) {
			plan.Form, plan.Problem = resources.FormUnknown, c.Anywhere.tooNew(c.Lowest)
		}
	} else if plan.Form = c.freeChoice(enable); !c.Lowest.Knows(plan.Form) {
		plan.Form = resources.FormLegacy
	}

	if c.pinned() && plan.Form != c.PatchForm {
		plan.Form = c.PatchForm

		// A machine that cannot read a user's patch is the graver problem.
		if c.Lowest.Knows(c.Anywhere.Forms.Only()) {
			plan.Problem = c.Anywhere.deletion(c.PatchForm)
		}
	}

	plan.Problem = cmp.Or(plan.Problem, c.problem(plan.Form, enable))

	return plan
}

// problem says what, but for the forms of the users' patches, keeps the cluster's patch from being as the config wants it.
func (c Cluster) problem(form resources.Form, enable config.Enable) resources.Condition {
	switch {
	case c.Peers.Conflicts(form):
		return resources.ReasonKubeSpanFormConflict.Because(
			"the cluster needs the %s form, and the omni-kubespan of another provider writes the other", form)
	case c.DiscoveryOffBy != "" && c.Relied:
		return resources.ReasonDiscoveryDisabled.Because(
			"the patch %s turns discovery off for some machines, and Talos may refuse their configs; the cluster's KubeSpan patch stays while others need it",
			c.DiscoveryOffBy)
	case c.DiscoveryOffBy != "":
		return noDiscovery(c.DiscoveryOffBy)
	case c.Holder == HeldByUser && c.Everywhere.Enabled == talosconfig.Unset && enable != config.EnableNever:
		return resources.ReasonClusterPatchFailed.Because(
			"the patch %s is not ours, and does not enable KubeSpan in the cluster", resources.ClusterPatchID(c.ID))
	case c.Stored != nil && c.Stored.Metadata().Phase() == resource.PhaseRunning && omnistate.IsVoid(c.Stored.Metadata()):
		disabled := resources.ReasonClusterPatchFailed.Because("our patch %s is disabled, so it enables KubeSpan for no worker", c.Stored.Metadata().ID())
		disabled.Cure = "Take the label " + omnistate.LabelDisabled + " off it."

		return disabled
	case c.holdsForm() && !c.Anywhere.Forms.Any() && !c.Peers.Any() && talosconfig.FormsOf(form).Conflicts(resources.Form(enable)) &&
		c.Lowest.Knows(resources.Form(enable)):
		held := resources.ReasonKubeSpanKept.Because(
			"kubespan.enable is %s, but the cluster keeps the %s form, as the move would make its machines announce their own addresses for good", enable, form)
		held.Cure = "Undo the edit, or add a patch of yours in the wanted form to the whole cluster: that moves all machines in one step."

		return held
	default:
		return resources.Condition{}
	}
}

// holdsForm reports whether a move would cost a machine its filter. Its patch can have no form while the cluster's changes, and it never hides again.
func (c Cluster) holdsForm() bool {
	return c.Hiding.Has(c.PatchForm)
}

// freeChoice is the form of a cluster in which no user's patch has one.
func (c Cluster) freeChoice(enable config.Enable) resources.Form {
	switch used := c.Ours.Union(c.Peers); {
	case c.Peers.Any() || c.Holder == HeldByPeer:
		// Every provider must come to the same answer, so no provider's config counts.
		return cmp.Or(used.Union(talosconfig.FormsOf(c.PatchForm)).Only(), resources.FormLegacy)
	case (enable == config.EnableLegacy || enable == config.EnableDocument) && !c.holdsForm():
		return resources.Form(enable)
	case c.PatchForm != resources.FormUnknown:
		return c.PatchForm
	case used.Any():
		return cmp.Or(used.Only(), resources.FormLegacy)
	default:
		return defaultForm(enable, c.Lowest)
	}
}

func defaultForm(enable config.Enable, version talosconfig.Version) resources.Form {
	switch {
	case enable == config.EnableNever:
		return resources.FormUnknown
	case enable == config.EnableLegacy || !version.Knows(resources.FormDocument):
		return resources.FormLegacy
	default:
		return resources.FormDocument
	}
}

// ClusterPatch returns what our patch for a cluster should say now. If that is nothing, there should be none.
func ClusterPatch(c Cluster, cfg config.KubeSpan) talosconfig.Patch {
	form, disabled := PlanCluster(c, cfg.Enable).Form, c.Everywhere.Enabled == talosconfig.Off

	// Where a user's patch gives every machine the form, ours adds it to none.
	safe := form != resources.FormUnknown && (c.Everywhere.Forms.Only() == form || !c.Ours.Union(c.Peers).Conflicts(form))

	switch {
	case c.Phase == ClusterAbsent || c.Holder == HeldByPeer || c.Holder == HeldByUser:
		form = resources.FormUnknown
	case c.PatchForm == resources.FormUnknown:
		if !safe || disabled || c.DiscoveryOffBy != "" || !c.Exposed || c.Phase != ClusterRunning || cfg.Enable == config.EnableNever {
			form = resources.FormUnknown
		}
	case c.pinned():
		form = c.PatchForm
	case disabled && c.Everywhere.EnabledBy < resources.ClusterPatchID(c.ID):
		// Ours would be applied later, and overrule the user.
		form = resources.FormUnknown
	case c.DiscoveryOffBy != "" && !c.Relied:
		form = resources.FormUnknown
	case form == resources.FormUnknown && !c.Everywhere.Forms.Has(c.PatchForm) && !c.Relied:
		// Where the users give every machine the form of ours, removing it cures nothing and loses the MTU. Otherwise:
		// no form suits all, and nobody is cut off without ours. A config that is invalid, by contrast, leaves its machine running as it is.
	case !safe:
		form = c.PatchForm
	}

	if form == resources.FormUnknown {
		return talosconfig.Patch{}
	}

	return talosconfig.Patch{Form: form, Enable: true, MTU: cfg.MTU}
}
