// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func rulesOf(cfg config.Config) []resources.RuleStatus {
	if !slices.ContainsFunc(cfg.Expose, config.Rule.Denies) {
		return nil
	}

	return xslices.Map(cfg.Expose, func(rule config.Rule) resources.RuleStatus {
		return resources.RuleStatus{MachineSet: rule.MachineSet, Machine: rule.Machine, Denies: rule.Denies()}
	})
}

// Denies reports whether the controller's config keeps a machine from an endpoint. The status may be nil.
func Denies(status *resources.ControllerStatus, machine config.Machine) bool {
	if status == nil {
		return false
	}

	rules := xslices.Map(status.TypedSpec().Rules, func(rule resources.RuleStatus) config.Rule {
		return config.Rule{MachineSet: rule.MachineSet, Machine: rule.Machine, Expose: new(!rule.Denies)}
	})

	return allocator.Select(config.Config{Expose: rules}, allocator.Machine{Machine: machine}).Denied
}
