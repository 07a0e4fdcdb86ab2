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

// Chooser decides in which form, and by which patch, a machine's KubeSpan is turned on. Its copies share their connection.
type Chooser struct {
	// index is nil without the operator key. With it, it holds nil unless there is an index that is complete and follows Omni.
	index *atomic.Pointer[Index]
	cfg   config.KubeSpan
}

// WithoutOperator returns the Chooser for the provider key alone.
func WithoutOperator(cfg config.KubeSpan) Chooser {
	return Chooser{cfg: cfg}
}

// WithOperator returns the Chooser for the operator key. It is disconnected.
func WithOperator(cfg config.KubeSpan) Chooser {
	return Chooser{cfg: cfg, index: &atomic.Pointer[Index]{}}
}

// Connect has all further choices made on an index whose kinds are listed, and wakes the machines.
func (c Chooser) Connect(index *Index) {
	c.index.Store(index)
	index.wakeAll()
}

// Disconnect says that the index no longer follows Omni.
func (c Chooser) Disconnect() {
	c.index.Store(nil)
}

// Choose returns a machine's setup, and warnings. A choice holds if no write to the cluster's patch began before its form was reserved.
func (c Chooser) Choose(m Machine) (Setup, []resources.Condition) {
	if c.index == nil {
		return chooseWithoutCluster(m, c.cfg, operatorHint{})
	}

	index := c.index.Load()
	if index == nil {
		return chooseWithoutCluster(m, c.cfg, operatorHint{disconnected: true})
	}

	for {
		before := index.stateFor(m)
		setup, warnings := chooseInCluster(m, c.cfg, before)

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
