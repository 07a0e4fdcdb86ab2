// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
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

// PoolFull explains why ChoosePort found no port.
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
