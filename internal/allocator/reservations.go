// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Reservation sets ports aside for a machine set.
type Reservation struct {
	MachineSet string
	Ports      config.PortRange
}

// Reservations are all the ports that are set aside.
type Reservations struct {
	Rules []config.Rule
	// Requested are the reservations of the machine requests that exist.
	Requested []Reservation
}

// Allow reports whether a set may take the port. A rule wins over provider data.
// Sets whose provider data names the same ports, as when they have one MachineClass, share them.
func (r Reservations) Allow(machineSet string, port uint16) bool {
	for _, rule := range r.Rules {
		if rule.Ports.Contains(port) {
			return rule.Matches(machineSet)
		}
	}

	reserved := false

	for _, reservation := range r.Requested {
		if reservation.Ports.Contains(port) {
			if reservation.MachineSet == machineSet {
				return true
			}

			reserved = true
		}
	}

	return !reserved
}

// reserve sets aside the ports of a machine's rule or provider data. Provider data is immutable, so they are the same for all its life.
func (l *Ledger) reserve(machine Machine) {
	if _, known := l.reservedBy[machine.RequestID]; known {
		return
	}

	if selection := Select(l.cfg, machine); selection.OK() && !selection.Reserved.IsZero() {
		reserved := Reservation{MachineSet: machine.MachineSet, Ports: selection.Reserved}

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
		if reserved.Ports.Contains(port) {
			if reserved.MachineSet == machineSet {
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

// ChoosePort returns the lowest port that is free and that the set may take. Lowest first is what makes endpoints predictable.
func ChoosePort(candidates config.PortRange, machineSet string, reservations Reservations, taken func(uint16) bool) (uint16, bool) {
	for i := range candidates.Len() {
		if port := candidates.First + uint16(i); !taken(port) && reservations.Allow(machineSet, port) {
			return port, true
		}
	}

	return 0, false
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
