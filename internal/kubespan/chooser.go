// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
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
	Settings            resources.Settings
	// SetSetup is that of the machines of its set.
	SetSetup Setup
}

// Chooser decides in which form, and by which patch, a machine's KubeSpan is turned on. It returns warnings too.
type Chooser interface {
	Choose(Machine) (Setup, []resources.Condition)
}

// WithoutOperator returns the Chooser for the provider key alone.
func WithoutOperator(cfg config.KubeSpan) Chooser {
	return withoutOperator{cfg: cfg}
}

type withoutOperator struct {
	cfg config.KubeSpan
}

func (w withoutOperator) Choose(m Machine) (Setup, []resources.Condition) {
	return chooseWithoutCluster(m, w.cfg, operatorHint{})
}

// OperatorChooser is the Chooser for the operator key.
type OperatorChooser struct {
	// index is nil unless it is complete and follows Omni.
	index atomic.Pointer[Index]
	cfg   config.KubeSpan
}

// WithOperator returns a chooser that is disconnected.
func WithOperator(cfg config.KubeSpan) *OperatorChooser {
	return &OperatorChooser{cfg: cfg}
}

// Connect has all further choices made on an index whose kinds are listed, and wakes the machines.
func (o *OperatorChooser) Connect(index *Index) {
	o.index.Store(index)
	index.wakeAll()
}

// Disconnect says that the index no longer follows Omni.
func (o *OperatorChooser) Disconnect() {
	o.index.Store(nil)
}

// Choose implements Chooser. A choice holds if no write to the cluster's patch began before its form was reserved.
func (o *OperatorChooser) Choose(m Machine) (Setup, []resources.Condition) {
	index := o.index.Load()
	if index == nil {
		return chooseWithoutCluster(m, o.cfg, operatorHint{disconnected: true})
	}

	for {
		before := index.stateFor(m)
		setup, warnings := chooseInCluster(m, o.cfg, before)

		index.reserve(m, setup.Form)

		if after := index.stateFor(m); after.Changing == before.Changing && after.Revision == before.Revision {
			return setup, warnings
		}
	}
}

func chooseInCluster(m Machine, cfg config.KubeSpan, around ClusterState) (Setup, []resources.Condition) {
	switch {
	case around.Changing:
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

	return currentSetup(m.Recorded, m.Patch, cfg, m.Settings), warnings
}

var setupReasons = []resources.Reason{
	resources.ReasonKubeSpanNotEnabled, resources.ReasonKubeSpanKept, resources.ReasonKubeSpanFormConflict,
	resources.ReasonKubeSpanDisabledByUser, resources.ReasonClusterPatchFailed,
}

// PatchVersion returns the Talos version for which a machine's patch is encoded.
func PatchVersion(requested string, setup Setup) talosconfig.Version {
	version := versionOf(requested)

	// A request keeps its version for life. This form was chosen for the one to which the operator key saw the machine upgraded.
	if setup.Cluster != "" && !version.Knows(setup.Form) {
		return talosconfig.FirstWithDocument()
	}

	return version
}
