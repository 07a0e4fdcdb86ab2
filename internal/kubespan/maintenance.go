// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Stage says whether a machine has had its first config. Only the operator key can tell.
type Stage uint8

// The stages of a machine.
const (
	StageUnknown Stage = iota
	StageMaintenance
	StageConfigured
)

// sparingMaintenance keeps `enabled` out of the KubeSpanConfig of a machine that may be in maintenance mode.
//
// Omni applies a machine's own patches there too, less the v1alpha1 document. Talos 1.14 refuses to enable KubeSpan
// without discovery, and Omni then holds the install. The document's other fields are harmless, so the filter is in the first config.
func (m Machine) sparingMaintenance(setup Setup, warnings []resources.Condition, around ClusterState, enable config.Enable) (Setup, []resources.Condition) {
	enablesItself := m.Patch.Enable || (m.Announced && m.Recorded.EnabledBy == resources.EnabledByMachine)

	switch {
	case setup.Form != resources.FormDocument, setup.EnabledBy != resources.EnabledByMachine, !around.Talos.ChecksDiscovery():
		return setup, warnings
	case around.Stage == StageConfigured, around.Stage == StageUnknown && enablesItself:
		return setup, warnings
	}

	setup.EnabledBy = resources.EnabledByWithheld

	// With the operator key, the cluster's patch or the machine's first config ends this in a moment.
	if setup.Cluster != "" {
		return setup, warnings
	}

	warnings = slices.DeleteFunc(warnings, func(warning resources.Condition) bool { return warning.Reason == resources.ReasonKubeSpanKept })

	if enable == config.EnableNever {
		return setup, warnings
	}

	withheld := resources.ReasonKubeSpanNotEnabled.Because(
		"the machine may be in maintenance mode, where Talos %s refuses a KubeSpanConfig that enables KubeSpan, so its patch does not", around.Talos)
	withheld.Cure = "Enable KubeSpan with a KubeSpanConfig in a cluster patch, as the workers need it too; or give --omni-operator-key-file."

	return setup, append(warnings, withheld)
}
