// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// forward is an endpoint that somebody else's patch announces in a scope. A router is likely to forward it there.
type forward struct {
	endpoint netip.AddrPort
	at       scope
}

// forwardsOf returns what a resource announces, if it is a ConfigPatch that applies and is not ours.
func forwardsOf(provider resources.Provider, res resource.Resource) []forward {
	stored, ok := res.(*omni.ConfigPatch)
	if !ok || omnistate.IsVoid(res.Metadata()) || authorOf(provider, res.Metadata()) == byUs {
		return nil
	}

	var forwards []forward

	for _, endpoint := range talosconfig.AnnouncedBy(omnistate.PatchData(stored)) {
		for _, p := range scopesOf(res.Metadata()) {
			if p.at.id != "" {
				forwards = append(forwards, forward{endpoint: endpoint, at: p.at})
			}
		}
	}

	return forwards
}

// Forwards are the endpoints that others' patches announce, as one machine sees them.
type Forwards struct {
	// Own are those that it announces already, those of the narrowest patch first. Others lead to other machines.
	Own, Others []netip.AddrPort
}

// Forwards returns none without the operator key, and false until that key has listed the patches.
// Forwards seldom change, so the last list stands through an outage of the key, which then holds up no machine.
func (c Chooser) Forwards(m allocator.Machine) (Forwards, bool) {
	if c.listed == nil {
		return Forwards{}, true
	}

	if index := c.listed.Load(); index != nil {
		return index.forwardsFor(m), true
	}

	return Forwards{}, false
}

// forwardsFor lets the narrowest patches that announce an endpoint say whose it is: one for a whole set cannot tell its machines apart.
func (x *Index) forwardsFor(m allocator.Machine) Forwards {
	x.mu.Lock()
	defer x.mu.Unlock()

	machine := cmp.Or(m.MachineID, x.machineOf.parent[m.RequestID])
	set := cmp.Or(x.setOfMachine(machine), m.MachineSet)
	reaching := []scope{machineScope(machine), setScope(set), clusterScope(x.clusterOf.parent[set])}

	narrowest, announced := map[netip.AddrPort]level{}, map[forward]bool{}

	for _, forwards := range x.forwards {
		for _, f := range forwards {
			narrowest[f.endpoint], announced[f] = max(narrowest[f.endpoint], f.at.level), true
		}
	}

	var all Forwards

	for endpoint, level := range narrowest {
		if slices.ContainsFunc(reaching, func(at scope) bool { return at.level == level && announced[forward{endpoint, at}] }) {
			all.Own = append(all.Own, endpoint)
		} else {
			all.Others = append(all.Others, endpoint)
		}
	}

	slices.SortFunc(all.Own, func(a, b netip.AddrPort) int { return cmp.Or(cmp.Compare(narrowest[b], narrowest[a]), a.Compare(b)) })

	return all
}
