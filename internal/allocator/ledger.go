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

// Ledger knows who holds each port, and which are set aside. It does no I/O, and is safe for concurrent use.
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
	l := &Ledger{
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
		l.unlisted[kind.Type()] = struct{}{}
	}

	return l
}

// Synced is closed once the ledger is complete. Nothing may be allocated before.
func (l *Ledger) Synced() <-chan struct{} {
	return l.synced
}

// Observe takes in one watch event.
func (l *Ledger) Observe(event state.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()

	switch event.Type {
	case state.Noop, state.Errored:
		return
	case state.Bootstrapped:
		if _, waiting := l.unlisted[event.Resource.Metadata().Type()]; waiting {
			if delete(l.unlisted, event.Resource.Metadata().Type()); len(l.unlisted) == 0 {
				close(l.synced)
			}
		}

		return
	case state.Created, state.Updated, state.Destroyed:
	}

	gone := event.Type == state.Destroyed

	switch res := event.Resource.(type) {
	case *infra.MachineRequest:
		l.observeRequest(res, gone)
	case *resources.KubeSpanExposure:
		l.observeExposure(res, gone)
	case *resources.AllocatedEndpoint:
		l.observeClaim(res, gone)
	case *infra.ConfigPatchRequest:
		l.observePatch(res, gone)
	}
}

func (l *Ledger) observeRequest(request *infra.MachineRequest, gone bool) {
	machine := MachineOf(request, nil)
	if machine.ProviderID != string(l.provider) {
		return
	}

	if value := resources.LabelValue(machine.RequestID); gone {
		delete(l.longIDs, value)
	} else if value != machine.RequestID {
		l.longIDs[value] = machine.RequestID
	}

	if gone {
		l.unreserve(machine.RequestID)
	} else {
		l.reserve(machine)
	}
}

func (l *Ledger) observeExposure(exposure *resources.KubeSpanExposure, gone bool) {
	id, spec := exposure.Metadata().ID(), exposure.TypedSpec()

	var held []holding

	if !gone {
		for _, claim := range spec.Claims {
			if port, ok := resources.ClaimedPort(claim); ok {
				held = append(held, holding{request: id, port: port})
			}
		}
	}

	l.hold(source{kind: byExposure, id: id}, held...)
}

func (l *Ledger) observeClaim(claim *resources.AllocatedEndpoint, gone bool) {
	from, spec := source{kind: byClaim, id: claim.Metadata().ID()}, claim.TypedSpec()

	if gone {
		l.hold(from)

		return
	}

	l.hold(from, holding{request: spec.MachineRequest, port: spec.Port, pool: spec.Pool, endpoints: spec.Endpoints})
}

func (l *Ledger) observePatch(patch *infra.ConfigPatchRequest, gone bool) {
	from := source{kind: byPatch, id: patch.Metadata().ID()}

	claim, ok := DecodeClaim(patch.Metadata().Annotations().Raw())
	if gone || !ok || from.id != l.provider.PatchID(claim.MachineRequest) {
		l.hold(from)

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

	l.hold(from, held...)
}

// RequestOf returns the request ID that a Service's label value stands for.
func (l *Ledger) RequestOf(labelValue string) resource.ID {
	l.mu.Lock()
	defer l.mu.Unlock()

	if id, ok := l.longIDs[labelValue]; ok {
		return id
	}

	return labelValue
}
