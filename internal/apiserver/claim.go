// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Claim is what a set's API server endpoint holds until it moves, or the set has no machines.
type Claim = resources.APIServerClaim

// NewClaim returns the claim that the config gives a set, without its machines, and false if it gives none.
func NewClaim(cfg config.Config, machineSet string) (Claim, bool) {
	rule, matched := allocator.MatchRule(cfg, machineSet)
	if !matched || rule.APIServer == nil || machineSet == "" || !cfg.Pools[rule.APIServer.Pool].Admits(machineSet) {
		return Claim{}, false
	}

	server := rule.APIServer
	pool := cfg.Pools[server.Pool]
	ofPool, _ := pool.ClaimSettings()

	// A node port is a way around the source ranges, so there is none where the load balancer is known to do without.
	allocateNodePorts := pool.AllocateNodePorts
	if preset, _ := loadbalancer.Lookup(pool.LoadBalancer); allocateNodePorts == nil && preset.NeedsNoNodePort {
		allocateNodePorts = new(false)
	}

	return Claim{
		MachineSet: machineSet,
		Pool:       server.Pool,
		Port:       server.Port,
		Frozen: resources.FrozenSettings{
			Type: resources.PoolLoadBalancer, LoadBalancer: pool.LoadBalancer, Address: server.Address, Class: pool.Class, IPFamilies: pool.IPFamilies,
			DHCP: ofPool.DHCP && len(server.Address) == 0,
		},
		Settings: resources.Settings{
			Advertise:         xslices.Map(server.Advertise, func(host config.Host) string { return string(host) }),
			SourceRanges:      server.SourceRanges,
			Annotations:       pool.Annotations,
			Labels:            pool.Labels,
			AllocateNodePorts: allocateNodePorts,
			AddressRanges:     pool.AddressRanges,
		},
	}, true
}

// refreshClaim applies to a held claim those edits of the config that cannot move it, and warns of the others.
func refreshClaim(cfg config.Config, held Claim) (Claim, []resources.Condition) {
	wanted, configured := NewClaim(cfg, held.MachineSet)
	if !configured {
		kept := resources.ReasonAPIServerKept.Because("no rule gives this set an apiServer any more; its Service stays as it is, as clients may use it")
		kept.Cure = "Undo the edit, or remove the endpoint with `omni-kubespan cleanup --api-server`. `expose: false` with `running: follow` releases the whole set."

		return held, []resources.Condition{kept}
	}

	kept := allocator.ChangedFields(held.Frozen, wanted.Frozen)
	settings := wanted.Settings

	if held.Port != wanted.Port {
		kept = append(kept, "port")
	}

	if held.Pool != wanted.Pool {
		kept = append(kept, "pool")
	}

	// These only make sense with frozen settings that the claim does not have.
	if !slices.Equal(held.Frozen.Address, wanted.Frozen.Address) {
		settings.Advertise, settings.AddressRanges = held.Settings.Advertise, held.Settings.AddressRanges
	}

	if held.Pool != wanted.Pool || held.Frozen.LoadBalancer != wanted.Frozen.LoadBalancer || held.Frozen.Class != wanted.Frozen.Class {
		settings.Annotations, settings.Labels, settings.AllocateNodePorts = held.Settings.Annotations, held.Settings.Labels, held.Settings.AllocateNodePorts
		settings.AddressRanges = held.Settings.AddressRanges
	}

	held.Settings = settings

	if len(kept) == 0 {
		return held, nil
	}

	return held, []resources.Condition{resources.ReasonAPIServerKept.Because(
		"the config has changed since this set got its API server endpoint; it keeps its %s", strings.Join(kept, ", "))}
}

// needsNewService reports whether two claims of a set differ in what a Service cannot be relied on to change. Its port or pool it can, and keep its address.
func needsNewService(from, to Claim) bool {
	return len(allocator.ChangedFields(from.Frozen, to.Frozen)) > 0
}

// selectClaim returns the status to start from, with the claim that the set has, whatever the config says now, else the one that the config gives it.
// It reports false if the set is to have no endpoint.
func selectClaim(cfg config.Config, seen observed) (resources.APIServerEndpointSpec, bool) {
	// A step that is not reached leaves its part as it was.
	status := seen.status()
	claim, held := status.Claim, holdsClaim(seen)
	bound := seen.isBound()
	served, isServed := servedClaim(seen)

	switch {
	case isServed && bound && !isAt(served, service.AsMachineClaim(status.Claim)):
		// Omni's claim is that of an earlier endpoint, as after a restore or in a move. Clients use the Service's.
		claim, held = served, false
	case isRestorable(seen) && !bound && seen.elsewhere().OK():
		claim = served
	case !held:
		var configured bool

		if claim, configured = NewClaim(cfg, seen.set); !configured || len(seen.members) == 0 {
			return status, false
		}
	}

	// In a move, an address that never came is left for the way back to replace.
	if wanted, _ := NewClaim(cfg, seen.set); isServed && seen.kubeErr == nil && !seen.isMoving() && wanted.Pool == claim.Pool &&
		service.CorrectsAddress(service.AsMachineClaim(claim), wanted.Frozen, seen.service) {
		claim.Frozen, held = wanted.Frozen, false
	}

	status.Claim, status.Warnings = refreshClaim(cfg, claim)
	status.Claim.MachineRequests, status.Problems = seen.requests, nil

	if !held {
		status.Hosts, status.Endpoints = nil, nil
	}

	return status, true
}

// holdsClaim reports whether the stored claim binds. With no Service, and no address ever assigned, it has no client, and a config edit may correct it.
func holdsClaim(seen observed) bool {
	status := seen.status()
	assigned := len(status.Claim.Assigned) > 0 || len(status.Hosts) > len(status.Claim.Frozen.Address)

	return status.Service != "" && (assigned || seen.isMoving() || seen.kubeErr != nil || service.IsOurs(seen.provider, seen.service) || !seen.elsewhere().OK())
}

// servedClaim returns the copy of the claim on our Service.
func servedClaim(seen observed) (Claim, bool) {
	claim, ok := service.APIServerClaimOf(seen.service)

	return claim, ok && service.IsOurs(seen.provider, seen.service)
}

// isRestorable reports whether that copy names a machine that lives in this Omni.
func isRestorable(seen observed) bool {
	claim, ok := servedClaim(seen)

	return ok && slices.ContainsFunc(claim.MachineRequests, func(id resource.ID) bool { return slices.Contains(seen.requests, id) })
}
