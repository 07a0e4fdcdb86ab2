// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// placeholder stands in the controller's decisions for an endpoint that is not known. It lies in no default subnet, and is never shown.
var placeholder = netip.MustParseAddrPort("192.0.2.1:1")

// planAnnouncement fills in what a new machine announces, and returns its patch with only the endpoints that are known.
func (p *planner) planAnnouncement(machine *Machine, facts allocator.Machine, claim allocator.Claim) talosconfig.Patch {
	cfg := p.in.Config.KubeSpan

	announcer := kubespan.Announcer{Machine: kubespan.Machine{Machine: facts}, Claim: claim, Unconfigured: true}
	setup, warnings := kubespan.WithoutOperator(cfg).Choose(announcer.Machine)
	announcer.Setup = setup
	withoutClusterIP := kubespan.ChooseAnnouncement(cfg, announcer)

	if machine.Service != nil {
		created := machine.Service.DeepCopy()
		created.Spec.ClusterIPs = []string{placeholder.Addr().String()}
		announcer.ClusterEndpoints = service.ClusterEndpoints(created)
	} else if p.pool.Type == resources.PoolExternal {
		announcer.ClusterEndpoints = []netip.AddrPort{placeholder}
	}

	chosen := kubespan.ChooseAnnouncement(cfg, announcer)
	announcer.Claim.Announcement = chosen

	if len(chosen.ClusterEndpoints) > 0 {
		p.unknown(PartClusterIPs, aboutClusterIPs(withoutClusterIP))

		if machine.Service != nil {
			machine.ClusterPort = chosen.ClusterEndpoints[0].Port()
		}
	}

	patch, _, moreWarnings := kubespan.MachinePatch(cfg, announcer, []netip.AddrPort{placeholder})
	patch.Endpoints = machine.Endpoints

	machine.Mode, machine.Obstacle = chosen.Mode, chosen.Obstacle
	machine.DirectNetworks = append(machine.DirectNetworks, patch.DirectNetworks...)

	p.warn(slices.Concat(warnings, moreWarnings)...)

	return patch
}

// aboutClusterIPs is given what a machine announces if its cluster IP is of no use.
func aboutClusterIPs(fallback resources.Announcement) string {
	const known = "Kubernetes picks each Service's cluster IP, which the patch announces after the endpoints. " +
		"If it lies in the guest's subnets, by default " + constants.DefaultIPv4PodNet + " and " + constants.DefaultIPv4ServiceNet + ", "

	if fallback.Mode == resources.EndpointsStable {
		return known + "the VMs may reach each other only at their outside endpoints. `check` compares them."
	}

	_, cure := kubespan.WhyAll(fallback)

	return known + "the machine gets `all` in place of `stable`. " + cure
}
