// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package allocator decides which pool a machine gets, and keeps the ledger of ports.
//
// It lags behind Omni, so it only proposes: creating a claim is what decides.
package allocator

import (
	"net/netip"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Ledger is safe for concurrent use.
type Ledger struct {
	onFree   func()
	synced   chan struct{}
	unlisted map[resource.Type]struct{}

	ports holdings

	reservedBy   map[resource.ID]Reservation
	reservations map[Reservation]int
	// longIDs holds the request IDs that are not their own label value, by that value.
	longIDs map[string]resource.ID

	provider resources.Provider
	cfg      config.Config
	mu       sync.Mutex
}

// New returns an empty ledger. It is complete once all the kinds have been listed; onFree is called when a port may have come free.
func New(provider resources.Provider, cfg config.Config, kinds []resource.Kind, onFree func()) *Ledger {
	x := &Ledger{
		provider:     provider,
		cfg:          cfg,
		onFree:       onFree,
		synced:       make(chan struct{}),
		unlisted:     map[resource.Type]struct{}{},
		ports:        newHoldings(),
		reservedBy:   map[resource.ID]Reservation{},
		reservations: map[Reservation]int{},
		longIDs:      map[string]resource.ID{},
	}

	for _, kind := range kinds {
		x.unlisted[kind.Type()] = struct{}{}
	}

	return x
}

// Synced is closed once the ledger is complete. Nothing may be allocated before.
func (x *Ledger) Synced() <-chan struct{} {
	return x.synced
}

// Observe takes in one watch event.
func (x *Ledger) Observe(event state.Event) {
	x.mu.Lock()
	defer x.mu.Unlock()

	switch event.Type {
	case state.Noop, state.Errored:
		return
	case state.Bootstrapped:
		if _, waiting := x.unlisted[event.Resource.Metadata().Type()]; waiting {
			if delete(x.unlisted, event.Resource.Metadata().Type()); len(x.unlisted) == 0 {
				close(x.synced)
			}
		}

		return
	case state.Created, state.Updated, state.Destroyed:
	}

	gone := event.Type == state.Destroyed

	switch res := event.Resource.(type) {
	case *infra.MachineRequest:
		x.observeRequest(res, gone)
	case *resources.KubeSpanExposure:
		x.observeExposure(res, gone)
	case *resources.AllocatedEndpoint:
		x.observeClaim(res, gone)
	case *infra.ConfigPatchRequest:
		x.observePatch(res, gone)
	}
}

func (x *Ledger) observeRequest(request *infra.MachineRequest, gone bool) {
	machine := MachineOf(request, nil)
	if machine.ProviderID != string(x.provider) {
		return
	}

	if value := resources.LabelValue(machine.RequestID); gone {
		delete(x.longIDs, value)
	} else if value != machine.RequestID {
		x.longIDs[value] = machine.RequestID
	}

	// Provider data is immutable, so a request reserves the same ports for all its life.
	reservation, reserves := x.reservedBy[machine.RequestID]

	switch {
	case gone && reserves:
		delete(x.reservedBy, machine.RequestID)

		if count(x.reservations, reservation, -1) == 0 {
			x.onFree()
		}
	case !gone && !reserves:
		if selection := Select(x.cfg, machine); selection.OK() && !selection.Reserved.IsZero() {
			reservation = Reservation{MachineSet: machine.MachineSet, Ports: selection.Reserved}
			x.reservedBy[machine.RequestID] = reservation

			count(x.reservations, reservation, 1)
		}
	}
}

func (x *Ledger) observeExposure(exposure *resources.KubeSpanExposure, gone bool) {
	id, spec := exposure.Metadata().ID(), exposure.TypedSpec()

	var held []holding

	if !gone {
		for _, claim := range spec.Claims {
			if port, ok := resources.ClaimedPort(claim); ok {
				held = append(held, holding{request: id, port: port})
			}
		}
	}

	x.hold(source{kind: byExposure, id: id}, held...)
}

func (x *Ledger) observeClaim(claim *resources.AllocatedEndpoint, gone bool) {
	from, spec := source{kind: byClaim, id: claim.Metadata().ID()}, claim.TypedSpec()

	if gone {
		x.hold(from)

		return
	}

	x.hold(from, holding{request: spec.MachineRequest, port: spec.Port, pool: spec.Pool, endpoints: spec.Endpoints})
}

func (x *Ledger) observePatch(patch *infra.ConfigPatchRequest, gone bool) {
	from := source{kind: byPatch, id: patch.Metadata().ID()}

	claim, ok := DecodeClaim(patch.Metadata().Annotations().Raw())
	if gone || !ok || from.id != x.provider.PatchID(claim.MachineRequest) {
		x.hold(from)

		return
	}

	held := []holding{{request: claim.MachineRequest, port: claim.Port}}

	// Only in this type of pool does a live machine give up a claim, so only here can another instance's late write announce without one.
	if claim.Frozen.Type == resources.PoolExternal {
		stored, _ := talosconfig.Decode(omnistate.PatchData(patch)) //nolint:errcheck // it is about to be rewritten

		for _, endpoint := range stored.Endpoints {
			held = append(held, holding{request: claim.MachineRequest, port: endpoint.Port(), endpoints: []netip.AddrPort{endpoint}})
		}
	}

	x.hold(from, held...)
}

// RequestOf returns the request ID that a Service's label value stands for.
func (x *Ledger) RequestOf(labelValue string) resource.ID {
	x.mu.Lock()
	defer x.mu.Unlock()

	if id, ok := x.longIDs[labelValue]; ok {
		return id
	}

	return labelValue
}

// count changes a counter that exists only while it is above zero.
func count[K comparable](counts map[K]int, key K, delta int) int {
	if counts[key] += delta; counts[key] <= 0 {
		delete(counts, key)
	}

	return counts[key]
}
