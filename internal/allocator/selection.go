// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"cmp"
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

// Sibling returns one more machine of the same set and class, which holds no port and has no rule of its own.
func (m Machine) Sibling() Machine {
	m.RequestID, m.MachineID, m.InfraID = "", "", ""

	return m
}

// Selection says whether a machine is to be exposed, and from where.
type Selection struct {
	// Problem is set for a selected machine that cannot be exposed.
	Problem resources.Condition
	Pool    string
	// Reserved are the ports set aside for the machine or its set. When empty, it takes any port of the pool that is not set aside.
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

// MatchRule returns the rule of a machine set: the first that matches it. It may be one that denies.
func MatchRule(cfg config.Config, machineSet string) (config.Rule, bool) {
	return firstRule(cfg, func(rule config.Rule) bool { return rule.Matches(machineSet) })
}

func firstRule(cfg config.Config, applies func(config.Rule) bool) (config.Rule, bool) {
	i := slices.IndexFunc(cfg.Expose, applies)
	if i < 0 {
		return config.Rule{}, false
	}

	return cfg.Expose[i], true
}

// Select applies the rules and the provider data to a machine.
// Its own rule wins, then a rule that denies its set, then its provider data; the set's rule fills in what is left out.
func Select(cfg config.Config, machine Machine) Selection {
	rule, selected := MatchRule(cfg, machine.MachineSet)
	own, hasOwn := firstRule(cfg, func(rule config.Rule) bool { return rule.Names(machine.Machine) })

	// A denial names no pool, so a machine that is merely spared would follow it to the default one.
	if hasOwn && !own.Denies() && own.Pool == "" && rule.Denies() {
		rule.Running, rule.Pause = "", 0
	}

	selection := Selection{Own: hasOwn, Follow: cmp.Or(own.Running, rule.Running) == config.RunningFollow, Pause: cmp.Or(own.Pause, rule.Pause)}

	if selection.Denied = own.Denies() || !hasOwn && rule.Denies(); selection.Denied {
		return selection
	}

	data, err := config.ParseProviderData(machine.ProviderData)

	if data.Expose != nil {
		selected = *data.Expose
	}

	switch {
	// Provider data cannot be edited, so a machine's own rule is also the way round data that is wrong.
	case hasOwn:
		selection.Pool, selection.Reserved = placeByOwnRule(cfg, own, rule, data)
	case err != nil:
		return Selection{Selected: true, Problem: resources.ReasonInvalidProviderData.Because("%v", err)}
	case !selected:
		return Selection{}
	case data.Pool != "" && data.Pool != rule.Pool:
		selection.Pool, selection.Reserved = data.Pool, data.Ports
	default:
		selection.Pool, selection.Reserved = rule.Pool, cmp.Or(data.Ports, rule.Ports)
	}

	selection.Selected = true
	selection.Problem = problemOf(cfg, machine, selection, rule.APIServer)
	selection.Pool, _ = cfg.PoolName(selection.Pool)

	return selection
}

// placeByOwnRule takes the first pool that is named, and the first ports that lie in it.
func placeByOwnRule(cfg config.Config, own, ofSet config.Rule, data config.ProviderData) (string, config.PortRange) {
	named := cmp.Or(own.Pool, ofSet.Pool, data.Pool)
	pool, _ := cfg.PoolName(named)

	for _, ports := range []config.PortRange{own.Ports, ofSet.Ports, data.Ports} {
		if !ports.IsZero() && cfg.Pools[pool].Ports.Covers(ports) {
			return named, ports
		}
	}

	return named, config.PortRange{}
}

// problemOf says why a machine cannot be exposed from the pool that is named for it, if any is.
func problemOf(cfg config.Config, machine Machine, named Selection, server *config.APIServer) resources.Condition {
	pool, exists := cfg.PoolName(named.Pool)
	version, err := talosconfig.ParseVersion(machine.TalosVersion)

	switch {
	case !exists && named.Pool == "":
		return resources.ReasonUnknownPool.Because("neither a rule nor the provider data names a pool, and none of the pools is called %q", config.DefaultPool)
	case !exists:
		return resources.ReasonUnknownPool.Because("the provider data names the pool %q, which is not configured", pool)
	case !cfg.Pools[pool].Admits(machine.MachineSet):
		return resources.ReasonPoolNotAllowed.Because("the pool %q is not for the set %q", pool, machine.MachineSet)
	case server != nil && !cfg.Pools[server.Pool].Admits(machine.MachineSet):
		return resources.ReasonPoolNotAllowed.Because("the pool %q of the rule's apiServer is not for the set %q", server.Pool, machine.MachineSet)
	case !named.Reserved.IsZero() && !cfg.Pools[pool].Ports.Covers(named.Reserved):
		return resources.ReasonInvalidProviderData.Because("kubespan.ports %s lie outside the ports of the pool %q", named.Reserved, pool)
	case err != nil:
		return resources.ReasonUnsupportedTalos.Because("%v", err)
	case !version.CanAnnounce():
		return resources.ReasonUnsupportedTalos.Because("Talos %s cannot announce extra KubeSpan endpoints", version)
	default:
		return resources.Condition{}
	}
}
