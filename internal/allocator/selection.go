// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"slices"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Machine is what the decisions need to know of a machine request.
type Machine struct {
	config.Machine

	TalosVersion string
	ProviderData string
}

// MachineOf reads a machine request and its status, which may be nil.
func MachineOf(request *infra.MachineRequest, status *infra.MachineRequestStatus) Machine {
	machine := Machine{TalosVersion: request.TypedSpec().Value.GetTalosVersion(), ProviderData: request.TypedSpec().Value.GetProviderData()}

	machine.RequestID = request.Metadata().ID()
	machine.ProviderID, _ = request.Metadata().Labels().Get(omni.LabelInfraProviderID)
	machine.MachineSet, _ = request.Metadata().Labels().Get(omni.LabelMachineRequestSet)

	if status != nil {
		machine.MachineID = status.TypedSpec().Value.GetId()
		machine.InfraID, _ = status.Metadata().Labels().Get(omni.LabelMachineInfraID)
	}

	return machine
}

// Selection says whether a machine is to be exposed, and from where.
type Selection struct {
	// Problem is set for a selected machine that cannot be exposed.
	Problem resources.Condition
	Pool    string
	// Reserved are the ports set aside for the machine's set. When empty, it takes any port of the pool that is not set aside.
	Reserved config.PortRange
	// Pause is the rule's.
	Pause    time.Duration
	Selected bool
	// Denied means that a rule says `expose: false`, and Follow that it says `running: follow`.
	Denied, Follow bool
	// Own means that a rule names this very machine.
	Own bool
}

// OK reports whether the machine is selected and can be exposed.
func (s Selection) OK() bool {
	return s.Selected && s.Problem.Reason == ""
}

// MatchRule returns the first rule that matches a machine set.
func MatchRule(cfg config.Config, machineSet string) (config.Rule, bool) {
	i := slices.IndexFunc(cfg.Expose, func(rule config.Rule) bool { return rule.Matches(machineSet) })
	if i < 0 {
		return config.Rule{}, false
	}

	return cfg.Expose[i], true
}

// Select applies the provider data and the rules to a machine. Provider data wins; the rule fills in what it leaves out.
func Select(cfg config.Config, machine Machine) Selection {
	rule, selected := MatchRule(cfg, machine.MachineSet)
	follow := rule.Running == config.RunningFollow

	if rule.Expose != nil && !*rule.Expose {
		return Selection{Denied: true, Follow: follow, Pause: rule.Pause}
	}

	data, err := config.ParseProviderData(machine.ProviderData)
	if err != nil {
		return Selection{Selected: true, Problem: resources.ReasonInvalidProviderData.Because("%v", err)}
	}

	if data.Expose != nil {
		selected = *data.Expose
	}

	if !selected {
		return Selection{}
	}

	named, reserved := rule.Pool, rule.Ports

	if data.Pool != "" && data.Pool != named {
		named, reserved = data.Pool, config.PortRange{}
	}

	if !data.Ports.IsZero() {
		reserved = data.Ports
	}

	pool, exists := cfg.PoolName(named)
	selection := Selection{Selected: true, Pool: pool, Reserved: reserved, Follow: follow, Pause: rule.Pause}
	version, err := talosconfig.ParseVersion(machine.TalosVersion)

	switch {
	case !exists && named == "":
		selection.Problem = resources.ReasonUnknownPool.Because("the provider data names no pool, and none of the pools is called %q", config.DefaultPool)
	case !exists:
		selection.Pool = named
		selection.Problem = resources.ReasonUnknownPool.Because("the provider data names the pool %q, which is not configured", named)
	case !reserved.IsZero() && !cfg.Pools[pool].Ports.Covers(reserved):
		selection.Problem = resources.ReasonInvalidProviderData.Because("kubespan.ports %s lie outside the ports of the pool %q", reserved, pool)
	case err != nil:
		selection.Problem = resources.ReasonUnsupportedTalos.Because("%v", err)
	case !version.CanAnnounce():
		selection.Problem = resources.ReasonUnsupportedTalos.Because("Talos %s cannot announce extra KubeSpan endpoints", version)
	}

	return selection
}
