// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Claim is what a set's API server endpoint holds for as long as the set has machines.
type Claim = resources.APIServerClaim

// NewClaim returns the claim that the config gives a set, without its machines, and false if it gives none.
func NewClaim(cfg config.Config, machineSet string) (Claim, bool) {
	rule, matched := allocator.MatchRule(cfg, machineSet)
	if !matched || rule.APIServer == nil || machineSet == "" {
		return Claim{}, false
	}

	server := rule.APIServer
	pool := cfg.Pools[server.Pool]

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
		},
		Settings: resources.Settings{
			Advertise:         xslices.Map(server.Advertise, func(host config.Host) string { return string(host) }),
			SourceRanges:      server.SourceRanges,
			Annotations:       pool.Annotations,
			Labels:            pool.Labels,
			AllocateNodePorts: allocateNodePorts,
		},
	}, true
}

// refreshClaim applies to a held claim those edits of the config that cannot move it, and warns of the others.
func refreshClaim(cfg config.Config, held Claim) (Claim, []resources.Condition) {
	wanted, configured := NewClaim(cfg, held.MachineSet)
	if !configured {
		return held, []resources.Condition{resources.ReasonAPIServerKept.Because(
			"no rule gives this set an apiServer any more; its Service stays as it is, as clients may use it")}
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
		settings.Advertise = held.Settings.Advertise
	}

	if held.Pool != wanted.Pool || held.Frozen.LoadBalancer != wanted.Frozen.LoadBalancer || held.Frozen.Class != wanted.Frozen.Class {
		settings.Annotations, settings.Labels, settings.AllocateNodePorts = held.Settings.Annotations, held.Settings.Labels, held.Settings.AllocateNodePorts
	}

	held.Settings = settings

	if len(kept) == 0 {
		return held, nil
	}

	return held, []resources.Condition{resources.ReasonAPIServerKept.Because(
		"the config has changed since this set got its API server endpoint; it keeps its %s", strings.Join(kept, ", "))}
}

// moves reports whether two claims of a set differ in what holds for as long as the set has machines.
func moves(from, to Claim) bool {
	return from.Port != to.Port || from.Pool != to.Pool || len(allocator.ChangedFields(from.Frozen, to.Frozen)) > 0
}
