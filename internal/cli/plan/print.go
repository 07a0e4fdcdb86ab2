// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Print writes the plan in a format.
func (p *Plan) Print(out io.Writer, format output.Format) error {
	if format != output.FormatTable {
		return format.Encode(out, p, false)
	}

	return p.table(page{tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)})
}

type page struct{ *tabwriter.Writer }

func (p page) row(cells ...string) {
	fmt.Fprintln(p, strings.Join(xslices.Map(cells, output.Printable), "\t"))
}

func (p page) block(title, text string) {
	p.row()
	p.row(title)

	for line := range strings.Lines(text) {
		p.row("    " + strings.TrimRight(line, "\n"))
	}
}

const notKnown = "(not known)"

func (p *Plan) table(out page) error {
	out.row(fmt.Sprintf("Machine set %s on Talos %s, from the %s pool %s", p.MachineSet, p.TalosVersion, p.PoolType, p.Pool))
	out.row()
	out.row("MACHINE", "PORT", "ENDPOINTS", "MODE", "INSIDE", "SERVICE")

	for _, machine := range p.Machines {
		out.row(p.cells(machine)...)
	}

	if apiServer := p.APIServer; apiServer != nil {
		out.row("(API servers)", fmt.Sprint(apiServer.Service.Spec.Ports[0].Port), cmp.Or(strings.Join(apiServer.Endpoints, ","), notKnown),
			"-", "-", apiServer.Service.Namespace+"/"+apiServer.Service.Name)
	}

	if p.Machines[0].Waits == "" {
		out.block("Each machine:", p.behaviour(p.Machines[0]))
	}

	out.block("The pool and the rule:", p.terms())

	if len(p.Firewall) > 0 {
		out.row()
		out.row("ALLOW", "PORTS", "TO", "FROM")
	}

	for _, rule := range p.Firewall {
		out.row(string(rule.Protocol), config.PortRange{First: rule.FirstPort, Last: rule.LastPort}.String(),
			cmp.Or(strings.Join(rule.Destinations, ","), notKnown), cmp.Or(strings.Join(xslices.Map(rule.Sources, netip.Prefix.String), ","), "any peer"))
	}

	for _, patch := range p.Machines[0].Patches {
		out.block("Patch "+patch.ID+":", patch.Data)
	}

	if p.APIServer != nil && p.APIServer.ManualPatch != "" {
		out.block("Add this patch to the control planes yourself, as its form cannot be known to be safe:", p.APIServer.ManualPatch)
	}

	if err := p.printGuards(out); err != nil {
		return err
	}

	out.block("Not known yet:", strings.Join(xslices.Map(p.Unknown, func(unknown Unknown) string { return unknown.Message }), "\n"))

	for _, warning := range p.Warnings {
		out.row()
		out.row(fmt.Sprintf("Warning: %s: %s. %s", warning.Reason, warning.Message, warning.Cure))
	}

	out.row()
	out.row("-o yaml has every Service and patch in full.")

	return out.Flush()
}

// behaviour says what a machine announces and why. All of a set are alike in that.
func (p *Plan) behaviour(machine Machine) string {
	var lines []string

	switch {
	case machine.Mode == resources.EndpointsStable:
		lines = append(lines, "Hides its own addresses from its first config on, so a worker's first try succeeds and a restart changes nothing that it announces.")
	case machine.Obstacle == "":
		lines = append(lines, "Announces its own addresses too, as kubespan.endpoints is all. A worker tries those first, for 31 s each.")
	default:
		cause, cure := kubespan.WhyAll(resources.Announcement{Mode: machine.Mode, Obstacle: machine.Obstacle})
		lines = append(lines, "Announces its own addresses too, as "+cause+". A worker tries those first, for 31 s each. "+cure)
	}

	if p.KeepRetired {
		lines = append(lines, "Goes on announcing an endpoint that is replaced. `status` shows those as retired.")
	} else {
		lines = append(lines, "Withdraws an endpoint that is replaced, as kubespan.keepRetired is false. Its expiry may take the machine out of the mesh.")
	}

	if len(machine.DirectNetworks) > 0 {
		lines = append(lines, "Gets routing rules that send traffic to "+strings.Join(xslices.Map(machine.DirectNetworks, netip.Prefix.String), " and ")+
			" past the tunnel, unencrypted. Talos's ingress firewall then applies to that traffic.")
	} else if machine.Mode == resources.EndpointsStable {
		lines = append(lines, "Depends on its Service for its neighbours too, so losing the address cuts etcd off for minutes. "+
			"kubespan.directNetworks avoids that.")
	}

	return strings.Join(lines, "\n")
}

// printGuards prints what lets packets past the filters between a Service and its machine.
func (p *Plan) printGuards(out page) error {
	out.block("If Talos's ingress firewall blocks by default, add this patch. Under trafficPolicy Cluster, a rule for the workers' addresses alone fails:",
		p.TalosFirewallPatch)

	if p.NetworkPolicy == nil {
		return nil
	}

	var manifest strings.Builder

	if err := output.FormatYAML.Encode(&manifest, p.NetworkPolicy, false); err != nil {
		return err
	}

	out.block("If a NetworkPolicy isolates the VMs, add this one. Otherwise do not, as it would isolate all that it selects:", manifest.String())

	return nil
}

func (p *Plan) cells(machine Machine) []string {
	if machine.Waits != "" {
		return []string{machine.ID, "-", "waits: " + string(machine.Waits), "-", "-", "-"}
	}

	port, inside, service := notKnown, "-", "-"

	if machine.Port != 0 {
		port = strconv.Itoa(int(machine.Port))
	}

	if machine.ClusterPort != 0 {
		inside = fmt.Sprintf("(cluster IP):%d", machine.ClusterPort)
	} else if machine.Mode == resources.EndpointsStable && p.PoolType == resources.PoolExternal {
		inside = notKnown
	}

	if allocator.HasService(p.PoolType) {
		service = machine.Service.Namespace + "/" + machine.Service.Name
	} else if p.PoolType == resources.PoolExternal {
		service = "yours, with " + resources.LabelMachineRequest + "=" + resources.LabelValue(machine.ID)
	}

	endpoints := cmp.Or(strings.Join(xslices.Map(machine.Endpoints, netip.AddrPort.String), ","), notKnown)

	return []string{machine.ID, port, endpoints, string(machine.Mode), inside, service}
}
