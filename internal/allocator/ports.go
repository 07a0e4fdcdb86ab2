// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// source is what keeps a port taken: a resource, or a request's choice.
type source struct {
	kind resource.Type
	id   resource.ID
}

const byChoice resource.Type = "choice"

type holding struct {
	request   resource.ID
	pool      string
	endpoints []netip.AddrPort
	source    source
	port      uint16
	isClaim   bool
	// sharesPort means that only the endpoint is taken. It may be a cluster IP's, whose port is nothing to a pool.
	sharesPort bool
}

// hold sets what a source holds, and tells if a request has let go of a port or an endpoint.
func (l *Ledger) hold(from source, held ...holding) {
	old := l.bySource[from]
	isOld := func(h *holding) bool { return h.source == from }

	delete(l.bySource, from)

	for _, h := range old {
		l.byPort[h.port] = slices.DeleteFunc(l.byPort[h.port], isOld)

		if l.byRequest[h.request] = slices.DeleteFunc(l.byRequest[h.request], isOld); len(l.byRequest[h.request]) == 0 {
			delete(l.byRequest, h.request)
		}
	}

	for _, h := range held {
		h.source = from
		l.bySource[from] = append(l.bySource[from], &h)
		l.byPort[h.port] = append(l.byPort[h.port], &h)
		l.byRequest[h.request] = append(l.byRequest[h.request], &h)
	}

	letGo := func(h *holding) bool {
		return !slices.ContainsFunc(l.byRequest[h.request], func(kept *holding) bool {
			return kept.port == h.port && (h.sharesPort || !kept.sharesPort) && (len(h.endpoints) == 0 || slices.Equal(kept.endpoints, h.endpoints))
		})
	}

	if slices.ContainsFunc(old, letGo) {
		l.onFree()
	}
}

// Choose proposes a port, and keeps it from other requests until Settle. Ports for which skip, if given, is true are passed over.
func (l *Ledger) Choose(machine Machine, candidates config.PortRange, skip func(uint16) bool) (uint16, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for port := range l.available(machine, candidates) {
		if skip == nil || !skip(port) {
			l.hold(source{kind: byChoice, id: machine.RequestID}, holding{request: machine.RequestID, port: port})

			return port, true
		}
	}

	return 0, false
}

// available yields the ports that a machine may take. Lowest first is what makes endpoints predictable.
func (l *Ledger) available(machine Machine, candidates config.PortRange) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		for i := range candidates.Len() {
			if port := candidates.First + uint16(i); !l.heldByOther(port, machine.RequestID) && l.allows(machine, port) && !yield(port) {
				return
			}
		}
	}
}

// Settle lets go of the port that Choose proposed, unless it is the one that the request has claimed.
func (l *Ledger) Settle(request resource.ID, claimed uint16) {
	l.mu.Lock()
	defer l.mu.Unlock()

	from := source{kind: byChoice, id: request}

	if held := l.bySource[from]; len(held) > 0 && held[0].port != claimed {
		l.hold(from)
	}
}

// HeldByOther reports whether another request is seen to hold the port.
func (l *Ledger) HeldByOther(port uint16, request resource.ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()

	return l.heldByOther(port, request)
}

func (l *Ledger) heldByOther(port uint16, request resource.ID) bool {
	return slices.ContainsFunc(l.byPort[port], func(h *holding) bool { return h.request != request && !h.sharesPort })
}

// Announcer returns another request whose claim has the endpoint, or whose patch request of an External pool has.
func (l *Ledger) Announcer(endpoint netip.AddrPort, except resource.ID) (resource.ID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for _, h := range l.byPort[endpoint.Port()] {
		if h.request != except && slices.Contains(h.endpoints, endpoint) {
			return h.request, true
		}
	}

	return "", false
}

// ClaimsOf returns the IDs of a request's claims, bound or not.
func (l *Ledger) ClaimsOf(request resource.ID) []resource.ID {
	l.mu.Lock()
	defer l.mu.Unlock()

	var ids []resource.ID

	for _, h := range l.byRequest[request] {
		if h.isClaim {
			ids = append(ids, h.source.id)
		}
	}

	return ids
}

// Requests returns every request that holds a port.
func (l *Ledger) Requests() []resource.ID {
	l.mu.Lock()
	defer l.mu.Unlock()

	return slices.Collect(maps.Keys(l.byRequest))
}

// ClaimsByPool counts the claims of each pool.
func (l *Ledger) ClaimsByPool() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()

	counts := map[string]int{}

	for _, held := range l.bySource {
		if held[0].isClaim {
			counts[held[0].pool]++
		}
	}

	return counts
}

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

// Available returns the candidates that the machine could take, in the order in which Choose proposes them.
func (l *Ledger) Available(machine Machine, candidates config.PortRange) []uint16 {
	l.mu.Lock()
	defer l.mu.Unlock()

	return slices.Collect(l.available(machine, candidates))
}

// Unheld counts the ports of a range that nobody holds, reserved or not.
func (l *Ledger) Unheld(ports config.PortRange) int {
	l.mu.Lock()
	defer l.mu.Unlock()

	unheld := 0

	for i := range ports.Len() {
		if !l.heldByOther(ports.First+uint16(i), "") {
			unheld++
		}
	}

	return unheld
}
