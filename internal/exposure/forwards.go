// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// forwardedPorts are those that others' patches announce at a Static pool's address. A router leads each to the machine that announces it.
type forwardedPorts struct {
	own, others []uint16
}

func (v view) forwardedPorts(cfg config.Config, machine allocator.Machine, selection allocator.Selection) (forwardedPorts, step.Result) {
	frozen, settings := cfg.Pools[selection.Pool].ClaimSettings()
	if pinned := selection.Own && selection.Reserved.Len() == 1; frozen.Type != resources.PoolStatic || pinned {
		return forwardedPorts{}, step.Result{}
	}

	// The machine is woken when they are listed.
	forwards, known := v.chooser.Forwards(machine)
	if !known {
		return forwardedPorts{}, step.Blocked(resources.ReasonWaitingForOperatorKey.Because(
			"the operator key has not listed the config patches, which may already announce ports of the pool %q", selection.Pool))
	}

	addresses := frozen.Address

	if len(settings.Advertise) > 0 && len(forwards.Own)+len(forwards.Others) > 0 {
		var unresolved step.Result

		if addresses, unresolved.Problem = service.ResolveAll(settings.Advertise, nil, v.lookup.Noting(&unresolved.Pending)); !unresolved.OK() {
			return forwardedPorts{}, unresolved.Stopping()
		}
	}

	ports := func(endpoints []netip.AddrPort) []uint16 {
		return xslices.Map(xslices.Filter(endpoints, func(at netip.AddrPort) bool { return slices.Contains(addresses, at.Addr().Unmap()) }), netip.AddrPort.Port)
	}

	return forwardedPorts{own: ports(forwards.Own), others: ports(forwards.Others)}, step.Result{}
}

// before returns the machine's own ports among the candidates, one by one, and then all the candidates.
func (f forwardedPorts) before(candidates config.PortRange) []config.PortRange {
	own := xslices.Map(xslices.Filter(f.own, candidates.Contains), func(port uint16) config.PortRange { return config.PortRange{First: port, Last: port} })

	return append(own, candidates)
}
