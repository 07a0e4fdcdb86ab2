// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type reservation struct {
	machineSet string
	ports      config.PortRange
}

// reserve sets aside the ports of a machine's rule or provider data. Provider data is immutable, so they are the same for all its life.
func (l *Ledger) reserve(machine Machine) {
	if _, known := l.reservedBy[machine.RequestID]; known {
		return
	}

	if selection := Select(l.cfg, machine); selection.OK() && !selection.Reserved.IsZero() {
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

// Allows reports whether the port is not reserved for another set. A rule wins over provider data.
// Sets whose provider data names the same ports, as when they have one MachineClass, share them.
func (l *Ledger) Allows(machineSet string, port uint16) bool {
	l.mu.Lock()
	defer l.mu.Unlock()

	return l.allows(machineSet, port)
}

func (l *Ledger) allows(machineSet string, port uint16) bool {
	for _, rule := range l.cfg.Expose {
		if rule.Ports.Contains(port) {
			return rule.Matches(machineSet)
		}
	}

	allowed := true

	for reserved := range l.reservations {
		if reserved.ports.Contains(port) {
			if reserved.machineSet == machineSet {
				return true
			}

			allowed = false
		}
	}

	return allowed
}

// Candidates returns the range from which a selected machine takes its port. It is empty where somebody else picks the port.
func Candidates(cfg config.Config, selection Selection) config.PortRange {
	if !selection.Reserved.IsZero() {
		return selection.Reserved
	}

	return cfg.Pools[selection.Pool].Ports
}

// PoolFull explains why Choose found no port.
func PoolFull(cfg config.Config, selection Selection, machineSet string) resources.Condition {
	for _, rule := range cfg.Expose {
		if rule.Ports.Overlaps(selection.Reserved) && !rule.Matches(machineSet) {
			condition := resources.ReasonPoolFull.Because("of the ports %s in the provider data, none is free: a rule reserves %s for the set %q",
				selection.Reserved, rule.Ports, rule.MachineSet)
			condition.Cure = "Change that rule and restart, or name other ports in the MachineClass and replace the machine."

			return condition
		}
	}

	if !selection.Reserved.IsZero() {
		return resources.ReasonPoolFull.Because("all of the ports %s that this set has reserved in the pool %q are taken", selection.Reserved, selection.Pool)
	}

	return resources.ReasonPoolFull.Because("all of the ports %s of the pool %q are taken or reserved", Candidates(cfg, selection), selection.Pool)
}
