// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// NewOffline returns a ledger that follows no watch, with the reservations of the machines and no port held.
// It lets a command play through what the controller would choose.
func NewOffline(cfg config.Config, machines ...Machine) *Ledger {
	l := New("", cfg, nil, func() {})

	for _, machine := range machines {
		l.reserve(machine)
	}

	return l
}

// Hold records that a request has a port, as Observe does for a claim.
func (l *Ledger) Hold(request resource.ID, port uint16) {
	l.mu.Lock()
	defer l.mu.Unlock()

	l.hold(source{id: resources.ClaimID(port)}, holding{request: request, port: port})
}

// Available returns the candidates that one more machine of the set could take, in the order in which Choose proposes them.
func (l *Ledger) Available(machineSet string, candidates config.PortRange) []uint16 {
	l.mu.Lock()
	defer l.mu.Unlock()

	return slices.Collect(l.available(machineSet, "", candidates))
}

// Unheld counts the ports of a range that nobody holds, reserved or not.
func (l *Ledger) Unheld(ports config.PortRange) int {
	l.mu.Lock()
	defer l.mu.Unlock()

	unheld := 0

	for port := range each(ports) {
		if len(l.byPort[port]) == 0 {
			unheld++
		}
	}

	return unheld
}
