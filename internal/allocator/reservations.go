// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type reservation struct {
	machineSet string
	ports      config.PortRange
}

// reserve sets aside for a machine's set the ports of its rule or provider data. Provider data is immutable, so they are the same for all its life.
func (l *Ledger) reserve(machine Machine) {
	if _, known := l.reservedBy[machine.RequestID]; known {
		return
	}

	// A machine's own rule reserves nothing for the set, and one by UUID applies only later.
	if selection := Select(l.cfg, machine.Sibling()); selection.OK() && !selection.Reserved.IsZero() {
		reserved := reservation{machineSet: machine.MachineSet, ports: selection.Reserved}

		l.reservedBy[machine.RequestID] = reserved
		l.reservations[reserved]++
	}
}

func (l *Ledger) unreserve(request resource.ID) {
	reserved, known := l.reservedBy[request]
	if !known {
		return
	}

	delete(l.reservedBy, request)

	if l.reservations[reserved]--; l.reservations[reserved] == 0 {
		delete(l.reservations, reserved)
		l.onFree()
	}
}

// Allows reports whether the port is not reserved for another machine or set. A machine's rule wins over a set's, and that over provider data.
// Sets whose provider data names the same ports, as when they have one MachineClass, share them.
func (l *Ledger) Allows(machine Machine, port uint16) bool {
	l.mu.Lock()
	defer l.mu.Unlock()

	return l.allows(machine, port)
}

func (l *Ledger) allows(machine Machine, port uint16) bool {
	if rule, reserved := reservingRule(l.cfg, config.PortRange{First: port, Last: port}); reserved {
		return isFor(rule, machine)
	}

	allowed := true

	for reserved := range l.reservations {
		if reserved.ports.Contains(port) {
			if reserved.machineSet == machine.MachineSet {
				return true
			}

			allowed = false
		}
	}

	return allowed
}

// reservingRule returns a rule that reserves some of the ports: a machine's, if there is one.
func reservingRule(cfg config.Config, ports config.PortRange) (config.Rule, bool) {
	if rule, found := firstRule(cfg, func(rule config.Rule) bool { return rule.Machine != "" && rule.Ports.Overlaps(ports) }); found {
		return rule, true
	}

	return firstRule(cfg, func(rule config.Rule) bool { return rule.Ports.Overlaps(ports) })
}

func isFor(rule config.Rule, machine Machine) bool {
	return rule.Names(machine.Machine) || rule.Matches(machine.MachineSet)
}

// Candidates returns the range from which a selected machine takes its port. It is empty where somebody else picks the port.
func Candidates(cfg config.Config, selection Selection) config.PortRange {
	if !selection.Reserved.IsZero() {
		return selection.Reserved
	}

	return cfg.Pools[selection.Pool].Ports
}

// PoolFull explains why Choose found no port.
func PoolFull(cfg config.Config, selection Selection, machine Machine) resources.Condition {
	const full = resources.ReasonPoolFull

	if selection.Reserved.IsZero() {
		return full.Because("all of the ports %s of the pool %q are taken or reserved", Candidates(cfg, selection), selection.Pool)
	}

	condition := full.Because("all of the ports %s that this set has reserved in the pool %q are taken", selection.Reserved, selection.Pool)

	switch rule, reserved := reservingRule(cfg, selection.Reserved); {
	case rule.Names(machine.Machine):
		condition = full.Because("the rule of this machine gives it %s, which another machine or Service has", rule.Ports)
		condition.Cure = "Give this machine other `ports`, or delete the one that has them. A machine keeps the ports that it has moved away from."
	case rule.Machine != "":
		condition.Message += fmt.Sprintf(", or, as %s, reserved for the machine %q", rule.Ports, rule.Machine)
	case reserved && !isFor(rule, machine):
		condition = full.Because("of the ports %s in the provider data, none is free: a rule reserves %s for the set %q",
			selection.Reserved, rule.Ports, rule.MachineSet)
		condition.Cure = "Change that rule, or give this machine other `ports` in a `machine:` rule. For new machines, correct the MachineClass."
	}

	return condition
}
