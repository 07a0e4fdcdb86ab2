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
)

// sourceKind is what keeps a port taken. A claim is enough in normal running; the others cover a claim that is lost or not yet seen.
type sourceKind uint8

const (
	byClaim sourceKind = iota
	byExposure
	byPatch
	byChoice
)

type source struct {
	id   resource.ID
	kind sourceKind
}

type holding struct {
	request   resource.ID
	pool      string
	endpoints []netip.AddrPort
	source    source
	port      uint16
}

// holdings holds each holding under its source, its port and its request. Only replace changes them.
type holdings struct {
	bySource  map[source][]*holding
	byRequest map[resource.ID][]*holding
	// byPort is a slice, as choosing a port scans it.
	byPort [][]*holding
}

func newHoldings() holdings {
	return holdings{bySource: map[source][]*holding{}, byRequest: map[resource.ID][]*holding{}, byPort: make([][]*holding, 1<<16)}
}

// replace sets what a source holds, and reports whether a request has let go of a port or an endpoint.
func (all holdings) replace(from source, held []holding) bool {
	old := all.bySource[from]
	isOld := func(h *holding) bool { return h.source == from }

	delete(all.bySource, from)

	for _, h := range old {
		all.byPort[h.port] = slices.DeleteFunc(all.byPort[h.port], isOld)

		if all.byRequest[h.request] = slices.DeleteFunc(all.byRequest[h.request], isOld); len(all.byRequest[h.request]) == 0 {
			delete(all.byRequest, h.request)
		}
	}

	for _, h := range held {
		h.source = from
		all.bySource[from] = append(all.bySource[from], &h)
		all.byPort[h.port] = append(all.byPort[h.port], &h)
		all.byRequest[h.request] = append(all.byRequest[h.request], &h)
	}

	return slices.ContainsFunc(old, func(h *holding) bool {
		return !slices.ContainsFunc(all.byRequest[h.request], func(kept *holding) bool {
			return kept.port == h.port && (len(h.endpoints) == 0 || slices.Equal(kept.endpoints, h.endpoints))
		})
	})
}

func (l *Ledger) hold(from source, held ...holding) {
	if l.ports.replace(from, held) {
		l.onFree()
	}
}

// Choose proposes a port, and keeps it from other requests until Settle. Ports for which skip, if given, is true are passed over.
func (l *Ledger) Choose(machine Machine, candidates config.PortRange, skip func(uint16) bool) (uint16, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for port := range l.available(machine.MachineSet, machine.RequestID, candidates) {
		if skip == nil || !skip(port) {
			l.hold(source{kind: byChoice, id: machine.RequestID}, holding{request: machine.RequestID, port: port})

			return port, true
		}
	}

	return 0, false
}

// available yields the ports that a request may take. Lowest first is what makes endpoints predictable.
func (l *Ledger) available(machineSet string, request resource.ID, candidates config.PortRange) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		for port := range each(candidates) {
			if !l.heldByOther(port, request) && l.allows(machineSet, port) && !yield(port) {
				return
			}
		}
	}
}

func each(ports config.PortRange) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		for i := range ports.Len() {
			if !yield(ports.First + uint16(i)) {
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

	if held := l.ports.bySource[from]; len(held) > 0 && held[0].port != claimed {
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
	return slices.ContainsFunc(l.ports.byPort[port], func(h *holding) bool { return h.request != request })
}

// Announcer returns another request whose claim has the endpoint, or whose patch request of an External pool has.
func (l *Ledger) Announcer(endpoint netip.AddrPort, except resource.ID) (resource.ID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for _, h := range l.ports.byPort[endpoint.Port()] {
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

	for _, h := range l.ports.byRequest[request] {
		if h.source.kind == byClaim {
			ids = append(ids, h.source.id)
		}
	}

	return ids
}

// Requests returns every request that holds a port.
func (l *Ledger) Requests() []resource.ID {
	l.mu.Lock()
	defer l.mu.Unlock()

	return slices.Collect(maps.Keys(l.ports.byRequest))
}

// ClaimsByPool counts the claims of each pool.
func (l *Ledger) ClaimsByPool() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()

	counts := map[string]int{}

	for from, held := range l.ports.bySource {
		if from.kind == byClaim {
			counts[held[0].pool]++
		}
	}

	return counts
}
