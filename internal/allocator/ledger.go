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

	// Each holding is kept under its source, its request and its port. Only hold changes them.
	bySource  map[source][]*holding
	byRequest map[resource.ID][]*holding
	// byPort is a slice, as choosing a port scans it.
	byPort [][]*holding

	reservedBy   map[resource.ID]reservation
	reservations map[reservation]int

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
		bySource:     map[source][]*holding{},
		byRequest:    map[resource.ID][]*holding{},
		byPort:       make([][]*holding, 1<<16),
		reservedBy:   map[resource.ID]reservation{},
		reservations: map[reservation]int{},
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

	if event.Type == state.Noop || event.Type == state.Errored {
		return
	}

	from := source{kind: event.Resource.Metadata().Type(), id: event.Resource.Metadata().ID()}

	switch request, isRequest := event.Resource.(*infra.MachineRequest); {
	case event.Type == state.Bootstrapped:
		l.listed(from.kind)
	case isRequest && event.Type == state.Destroyed:
		l.unreserve(from.id)
	case isRequest:
		if machine := MachineOf(request, nil); machine.ProviderID == string(l.provider) {
			l.reserve(machine)
		}
	case event.Type == state.Destroyed:
		l.hold(from)
	default:
		l.hold(from, l.holdingsOf(event.Resource)...)
	}
}

func (l *Ledger) listed(kind resource.Type) {
	if _, waiting := l.unlisted[kind]; waiting {
		if delete(l.unlisted, kind); len(l.unlisted) == 0 {
			close(l.synced)
		}
	}
}

// holdingsOf returns the ports that a resource keeps taken. A claim is enough in normal running; the others cover one that is lost or not yet seen.
func (l *Ledger) holdingsOf(res resource.Resource) []holding {
	var held []holding

	switch res := res.(type) {
	case *resources.AllocatedEndpoint:
		claim := res.TypedSpec()
		held = append(held, holding{request: claim.MachineRequest, port: claim.Port, endpoints: claim.Endpoints, pool: claim.Pool, isClaim: true})
	case *resources.KubeSpanExposure:
		for _, claim := range res.TypedSpec().Claims {
			if port, ok := resources.ClaimedPort(claim); ok {
				held = append(held, holding{request: res.Metadata().ID(), port: port})
			}
		}
	case *infra.ConfigPatchRequest:
		claim, ok := DecodeClaim(res.Metadata().Annotations().Raw())
		if !ok || res.Metadata().ID() != l.provider.PatchID(claim.MachineRequest) {
			return nil
		}

		held = append(held, holding{request: claim.MachineRequest, port: claim.Port})

		// Only in this type of pool does a live machine give up a claim, so only here can another instance's late write announce without one.
		if claim.Frozen.Type == resources.PoolExternal {
			stored, _ := talosconfig.Parse(omnistate.PatchData(res)) //nolint:errcheck // it is about to be rewritten

			for _, endpoint := range stored.Endpoints {
				held = append(held, holding{request: claim.MachineRequest, port: endpoint.Port(), endpoints: []netip.AddrPort{endpoint}, sharesPort: true})
			}
		}
	}

	return held
}
