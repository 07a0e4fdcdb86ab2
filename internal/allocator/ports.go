// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator

import (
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
func (l holdings) replace(from source, held []holding) bool {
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

	return slices.ContainsFunc(old, func(h *holding) bool {
		return !slices.ContainsFunc(l.byRequest[h.request], func(kept *holding) bool {
			return kept.port == h.port && (len(h.endpoints) == 0 || slices.Equal(kept.endpoints, h.endpoints))
		})
	})
}

func (x *Ledger) hold(from source, held ...holding) {
	if x.ports.replace(from, held) {
		x.onFree()
	}
}

// Choose proposes a port, and keeps it from other requests until Settle. Ports for which skip is true are passed over.
func (x *Ledger) Choose(machine Machine, candidates config.PortRange, skip func(uint16) bool) (uint16, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()

	port, ok := ChoosePort(candidates, machine.MachineSet, x.reserved(), func(port uint16) bool {
		return x.heldByOther(port, machine.RequestID) || skip(port)
	})
	if ok {
		x.hold(source{kind: byChoice, id: machine.RequestID}, holding{request: machine.RequestID, port: port})
	}

	return port, ok
}

// Settle lets go of the port that Choose proposed, unless it is the one that the request has claimed.
func (x *Ledger) Settle(request resource.ID, claimed uint16) {
	x.mu.Lock()
	defer x.mu.Unlock()

	from := source{kind: byChoice, id: request}

	if held := x.ports.bySource[from]; len(held) > 0 && held[0].port != claimed {
		x.hold(from)
	}
}

// Allows reports whether the port is not reserved for another set.
func (x *Ledger) Allows(machineSet string, port uint16) bool {
	x.mu.Lock()
	defer x.mu.Unlock()

	return x.reserved().Allow(machineSet, port)
}

// HeldByOther reports whether another request is seen to hold the port.
func (x *Ledger) HeldByOther(port uint16, request resource.ID) bool {
	x.mu.Lock()
	defer x.mu.Unlock()

	return x.heldByOther(port, request)
}

func (x *Ledger) heldByOther(port uint16, request resource.ID) bool {
	return slices.ContainsFunc(x.ports.byPort[port], func(h *holding) bool { return h.request != request })
}

func (x *Ledger) reserved() Reservations {
	return Reservations{Rules: x.cfg.Expose, Requested: slices.Collect(maps.Keys(x.reservations))}
}

// Announcer returns another request whose claim has the endpoint, or whose patch request of an External pool has.
func (x *Ledger) Announcer(endpoint netip.AddrPort, except resource.ID) (resource.ID, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()

	for _, h := range x.ports.byPort[endpoint.Port()] {
		if h.request != except && slices.Contains(h.endpoints, endpoint) {
			return h.request, true
		}
	}

	return "", false
}

// ClaimsOf returns the IDs of a request's claims, bound or not.
func (x *Ledger) ClaimsOf(request resource.ID) []resource.ID {
	x.mu.Lock()
	defer x.mu.Unlock()

	var ids []resource.ID

	for _, h := range x.ports.byRequest[request] {
		if h.source.kind == byClaim {
			ids = append(ids, h.source.id)
		}
	}

	return ids
}

// Requests returns every request that holds a port.
func (x *Ledger) Requests() []resource.ID {
	x.mu.Lock()
	defer x.mu.Unlock()

	return slices.Collect(maps.Keys(x.ports.byRequest))
}

// ClaimsByPool counts the claims of each pool.
func (x *Ledger) ClaimsByPool() map[string]int {
	x.mu.Lock()
	defer x.mu.Unlock()

	counts := map[string]int{}

	for from, held := range x.ports.bySource {
		if from.kind == byClaim {
			counts[held[0].pool]++
		}
	}

	return counts
}
