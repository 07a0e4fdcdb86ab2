// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Machine is what the provider key shows of a machine and its KubeSpan.
type Machine struct {
	allocator.Machine

	// Recorded and Warnings are those of the stored exposure.
	Recorded Setup
	Warnings []resources.Condition
	// Patch is what our patch request says.
	Patch talosconfig.Patch
	// HasPatch means that our patch request exists, and Announced that the exposure records endpoints.
	HasPatch, Announced bool
	// SetSetup is that of the machines of its set.
	SetSetup Setup
}

// Chooser decides in which form, and by which patch, a machine's KubeSpan is turned on. Its copies share their connection.
type Chooser struct {
	// index is nil without the operator key. With it, it holds nil unless there is an index that is complete and follows Omni.
	index *atomic.Pointer[Index]
	// listed is the same, but keeps the last index while there is none.
	listed *atomic.Pointer[Index]
	cfg    config.KubeSpan
}

// WithoutOperator returns the Chooser for the provider key alone.
func WithoutOperator(cfg config.KubeSpan) Chooser {
	return Chooser{cfg: cfg}
}

// WithOperator returns the Chooser for the operator key. It is disconnected.
func WithOperator(cfg config.KubeSpan) Chooser {
	return Chooser{cfg: cfg, index: &atomic.Pointer[Index]{}, listed: &atomic.Pointer[Index]{}}
}

// Connect has all further choices made on an index whose kinds are listed, and wakes the machines.
func (c Chooser) Connect(index *Index) {
	index.mu.Lock()
	defer index.mu.Unlock()

	c.index.Store(index)
	c.listed.Store(index)
	index.start()
}

// Disconnect says that the index no longer follows Omni.
func (c Chooser) Disconnect() {
	c.index.Store(nil)
}

// Choose returns a machine's setup, and warnings. A choice holds if no write to the cluster's patch began before its form was reserved.
func (c Chooser) Choose(m Machine) (Setup, []resources.Condition) {
	setup, warnings, around := c.choose(m)

	return m.sparingMaintenance(setup, warnings, around, c.cfg.Enable)
}

func (c Chooser) choose(m Machine) (Setup, []resources.Condition, ClusterState) {
	index := c.connected()
	if index == nil {
		setup, warnings := chooseWithoutCluster(m, c.cfg, operatorHint{disconnected: c.index != nil})

		return setup, warnings, ClusterState{Talos: versionOf(m.TalosVersion)}
	}

	for {
		before := index.stateFor(m)
		setup, warnings := chooseInCluster(m, c.cfg, before)

		index.reserve(m, setup.Form)

		if after := index.stateFor(m); after.Changing == before.Changing && after.NextForm == before.NextForm && after.Revision == before.Revision {
			return setup, warnings, before
		}
	}
}

// Guest is what the operator key shows of a machine and of the patches that reach it. It is zero while that key shows nothing.
type Guest struct {
	Subnets talosconfig.Subnets
	Talos   talosconfig.Version
	// FiltersEndpoints means that a user's patch says which of its own addresses the machine announces.
	FiltersEndpoints bool
}

// Guest returns what is known of a machine's config.
func (c Chooser) Guest(m Machine) Guest {
	index := c.connected()
	if index == nil {
		return Guest{}
	}

	around := index.stateFor(m)

	return Guest{Talos: around.Talos, Subnets: around.Applying.Network.Subnets(), FiltersEndpoints: around.Applying.Network.FiltersEndpoints}
}

// connected returns nil without an operator key that shows something now.
func (c Chooser) connected() *Index {
	if c.index == nil {
		return nil
	}

	return c.index.Load()
}

func chooseInCluster(m Machine, cfg config.KubeSpan, around ClusterState) (Setup, []resources.Condition) {
	switch {
	case around.Changing:
		// A first patch without a form could not hide the machine's addresses, so a new machine takes one that suits the write too.
		if setup, warnings := setupInCluster(around, m.Patch, cfg.Enable); !m.HasPatch && m.Recorded.Form == resources.FormUnknown &&
			!talosconfig.FormsOf(around.NextForm).Conflicts(setup.Form) {
			return setup, warnings
		}

		return keepCurrent(m, cfg)
	case around.Plan.Cluster == "" && !around.Applying.Forms.Any():
		return chooseWithoutCluster(m, cfg, operatorHint{running: around.Talos})
	default:
		return setupInCluster(around, m.Patch, cfg.Enable)
	}
}

// keepCurrent leaves the patch as it is, and the warnings too, so that nothing flaps with the operator key's connection.
func keepCurrent(m Machine, cfg config.KubeSpan) (Setup, []resources.Condition) {
	warnings := slices.DeleteFunc(slices.Clone(m.Warnings), func(warning resources.Condition) bool {
		return !slices.Contains(setupReasons, warning.Reason)
	})

	return currentSetup(m.Recorded, m.Patch, cfg), warnings
}

var setupReasons = []resources.Reason{
	resources.ReasonKubeSpanNotEnabled, resources.ReasonKubeSpanKept, resources.ReasonKubeSpanFormConflict,
	resources.ReasonKubeSpanDisabledByUser, resources.ReasonClusterPatchFailed, resources.ReasonDiscoveryDisabled, resources.ReasonFirewallClosed,
}

// PatchVersion returns the Talos version for which a machine's patch is encoded.
func PatchVersion(requested string, setup Setup) talosconfig.Version {
	// Only the operator key can have seen the machine upgraded.
	return seenWith(versionOf(requested), onlyIf(setup.Cluster != "", setup.Form))
}

// ClusterState is what the Operator key shows around one machine.
type ClusterState struct {
	// Plan is zero for a machine that is in no cluster.
	Plan ClusterPlan
	// Applying are the users' patches that reach the machine.
	Applying Foreign
	// Talos is the version that the machine runs, else the one that was requested.
	Talos talosconfig.Version
	// Revision is that of the cluster's patch.
	Revision int
	// Changing means that a write to the cluster's patch is under way, so that Plan may be out of date. It writes NextForm.
	Changing bool
	NextForm resources.Form
	Stage    Stage
}

// setupInCluster decides how a machine's KubeSpan is configured, given its cluster and what its patch says now.
// It adds no form to a config that has the other, and gives up `enabled` only where a patch for the whole cluster has it.
func setupInCluster(around ClusterState, stored talosconfig.Patch, enable config.Enable) (Setup, []resources.Condition) {
	plan, users := around.Plan, around.Applying

	// Where the users' own patches make the config invalid, nothing that we write can mend it.
	switch {
	case users.Forms.Both():
		return setupOf(stored, plan.Cluster), []resources.Condition{users.conflict()}
	case !around.Talos.Knows(users.Forms.Only()):
		return setupOf(stored, plan.Cluster), []resources.Condition{users.tooNew(around.Talos)}
	}

	setup := Setup{Cluster: plan.Cluster, Form: cmp.Or(users.Forms.Only(), plan.Form, plan.PatchForm, stored.Form, defaultForm(enable, around.Talos))}
	if !around.Talos.Knows(setup.Form) {
		setup.Form = resources.FormLegacy
	}

	if talosconfig.FormsOf(plan.PatchForm).Conflicts(setup.Form) && !users.Forms.Any() && stored.Form != setup.Form {
		// The cluster's patch keeps KubeSpan on, and changes its form once no machine has the old one.
		setup.Form = resources.FormUnknown

		if plan.Holder == HeldByUs {
			setup.EnabledBy = resources.EnabledByCluster
		}
	} else {
		setup.EnabledBy = around.enabler(setup.Form, stored.Enable, enable)
	}

	return setup, append(around.warnings(setup, enable), users.firewall()...)
}

func (s ClusterState) enabler(form resources.Form, enablesItself bool, enable config.Enable) resources.EnabledBy {
	var (
		off = s.Applying.Enabled == talosconfig.Off
		// The cluster's patch is here to stay, in this form or on its way to it.
		covered = s.Plan.PatchForm != resources.FormUnknown && s.Plan.Form == form && !s.Plan.LacksDiscovery
		ours    = s.Plan.Holder == HeldByUs && s.Plan.PatchForm != resources.FormUnknown
	)

	switch {
	case s.Applying.discoveryOffBy(s.Talos) != "":
		return resources.EnabledByWithheld
	case covered && ours && !off && (s.Plan.PatchForm == form || !enablesItself):
		return resources.EnabledByCluster
	case enablesItself:
		return resources.EnabledByMachine
	case s.Applying.Enabled != talosconfig.Unset || covered || (enable == config.EnableNever && !ours):
		return resources.EnabledByUser
	default:
		return resources.EnabledByMachine
	}
}

func (s ClusterState) warnings(setup Setup, enable config.Enable) []resources.Condition {
	var warnings []resources.Condition

	if s.Plan.Problem.Reason != "" {
		warnings = append(warnings, s.Plan.Problem)
	}

	if by := s.Applying.discoveryOffBy(s.Talos); by != "" && s.Plan.Problem.Reason != resources.ReasonDiscoveryDisabled {
		warnings = append(warnings, noDiscovery(by))
	}

	switch off := s.Applying.Enabled == talosconfig.Off; {
	case off && setup.EnabledBy == resources.EnabledByMachine:
		kept := resources.ReasonKubeSpanKept.Because(
			"the patch %s turns KubeSpan off, but this machine's patch keeps it on, as giving way would cut the machine off", s.Applying.EnabledBy)
		kept.Cure = "Remove `enabled: false` from that patch, or replace the machine to have KubeSpan off."

		return append(warnings, kept)
	case off:
		return append(warnings, resources.ReasonKubeSpanDisabledByUser.Because("the patch %s turns KubeSpan off on this machine", s.Applying.EnabledBy))
	case enable == config.EnableNever && setup.EnabledBy != resources.EnabledByUser && setup.EnabledBy != resources.EnabledByWithheld:
		return append(warnings, resources.ReasonKubeSpanKept.Because(
			"kubespan.enable is never, but our %s patch keeps KubeSpan on, as turning it off would cut the machine off", setup.EnabledBy))
	default:
		return warnings
	}
}

// setupOf returns the setup that leaves a machine's patch as it is.
func setupOf(stored talosconfig.Patch, cluster string) Setup {
	setup := Setup{Form: stored.Form, Cluster: cluster}

	switch {
	case stored.Enable:
		setup.EnabledBy = resources.EnabledByMachine
	case stored.Form != resources.FormUnknown && stored.MTU == 0:
		setup.EnabledBy = resources.EnabledByCluster
	}

	return setup
}

// currentSetup returns the setup of a machine whose cluster cannot be seen now. It neither adds, drops nor changes a form.
// A crash can leave the record a write before or behind the patch, and then the patch counts.
func currentSetup(recorded Setup, stored talosconfig.Patch, cfg config.KubeSpan) Setup {
	if stored.IsEmpty() {
		return recorded
	}

	implied := recorded.patch(cfg)
	if !implied.Enable && implied.MTU == 0 && !stored.HideLocalEndpoints {
		implied.Form = resources.FormUnknown
	}

	if implied.Form == stored.Form && implied.Enable == stored.Enable && (implied.MTU == 0) == (stored.MTU == 0) {
		return recorded
	}

	return setupOf(stored, recorded.Cluster)
}
