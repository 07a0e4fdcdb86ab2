// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// defaultNodePorts is the range of an API server without --service-node-port-range.
var defaultNodePorts = config.PortRange{First: 30000, Last: 32767}

func (p *planner) picksPorts() bool {
	return p.pool.Type != resources.PoolExternal && !allocator.Candidates(p.in.Config, p.selection).IsZero()
}

// planPorts lists the ports that the set may take, as they are if no other machine has one.
func (p *planner) planPorts() {
	p.addressesKnown()

	switch {
	case p.picksPorts():
	case p.pool.Type == resources.PoolNodePort:
		p.unknown(PartPorts, "Kubernetes picks the node ports. The firewall rule has its default range; set `ports` on the pool to know them now.")
		p.allow(defaultNodePorts)

		return
	default:
		p.unknown(PartPorts, "The ports are those of the Services that somebody else creates, so there is no firewall rule for them.")

		return
	}

	p.ports = allocator.NewOffline(p.in.Config, p.machine(0)).Available(p.machine(0), allocator.Candidates(p.in.Config, p.selection))

	for _, port := range p.ports {
		if last := len(p.Firewall) - 1; last >= 0 && p.Firewall[last].LastPort == port-1 {
			p.Firewall[last].LastPort = port
		} else {
			p.allow(config.PortRange{First: port, Last: port})
		}
	}

	p.judgePorts()
}

func (p *planner) judgePorts() {
	rule, _ := allocator.MatchRule(p.in.Config, p.in.MachineSet)

	pinned := p.selection.Own && slices.ContainsFunc(p.in.Config.Expose, func(own config.Rule) bool {
		return own.Names(p.machine(0).Machine) && !own.Ports.IsZero()
	})

	if !pinned && (!rule.Ports.Covers(p.selection.Reserved) || strings.ContainsAny(rule.MachineSet, "*?[")) {
		p.unknown(PartPorts, "Other machine sets can take these ports too, and each machine gets the lowest that is free. "+
			"To fix them, give the set a rule of its own with `ports`.")
	}

	if p.pool.Type == resources.PoolNodePort {
		p.unknown(PartPorts, "A node port that any other Service of the cluster has is passed over.")
	}

	switch spare := len(p.ports) - p.in.Count; {
	case spare < 0:
		p.warn(resources.Condition{
			Reason:  resources.ReasonPoolFull,
			Message: fmt.Sprintf("the set may take %d of the ports of the pool %q, so %d of its machines would wait", len(p.ports), p.Pool, -spare),
			Cure:    fmt.Sprintf("Widen `ports` to at least %d, which leaves one for a replacement machine.", p.in.Count+1),
		})
	case spare == 0 && !pinned:
		p.warn(resources.Condition{
			Reason:  ReasonNoRoomForReplacement,
			Message: "the set takes all its ports, so a replacement machine has no endpoint until the one that it replaces is gone",
			Cure:    fmt.Sprintf("Widen `ports` to at least %d.", p.in.Count+1),
		})
	}
}

func (p *planner) allow(ports config.PortRange) {
	frozen, settings := p.pool.ClaimSettings()

	p.Firewall = append(p.Firewall, FirewallRule{
		Purpose: PurposeKubeSpan, Protocol: corev1.ProtocolUDP, FirstPort: ports.First, LastPort: ports.Last,
		Destinations: destinations(settings.Advertise, frozen.Address), Sources: append([]netip.Prefix{}, p.pool.SourceRanges...),
	})
}

// destinations are where outside peers send to.
func destinations(advertise []string, declared []netip.Addr) []string {
	if len(advertise) > 0 {
		return advertise
	}

	return append([]string{}, xslices.Map(declared, netip.Addr.String)...)
}
