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
	out.row("MACHINE", "PORT", "ENDPOINTS", "SERVICE")

	for _, machine := range p.Machines {
		out.row(p.cells(machine)...)
	}

	if apiServer := p.APIServer; apiServer != nil {
		out.row("(API servers)", fmt.Sprint(apiServer.Service.Spec.Ports[0].Port), cmp.Or(strings.Join(apiServer.Endpoints, ","), notKnown),
			apiServer.Service.Namespace+"/"+apiServer.Service.Name)
	}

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

	out.block("Not known yet:", strings.Join(xslices.Map(p.Unknown, func(unknown Unknown) string { return unknown.Message }), "\n"))

	for _, warning := range p.Warnings {
		out.row()
		out.row(fmt.Sprintf("Warning: %s: %s. %s", warning.Reason, warning.Message, warning.Cure))
	}

	out.row()
	out.row("-o yaml has every Service and patch in full.")

	return out.Flush()
}

func (p *Plan) cells(machine Machine) []string {
	if machine.Waits != "" {
		return []string{machine.ID, "-", "waits: " + string(machine.Waits), "-"}
	}

	port, service := notKnown, "-"

	if machine.Port != 0 {
		port = strconv.Itoa(int(machine.Port))
	}

	if allocator.HasService(p.PoolType) {
		service = machine.Service.Namespace + "/" + machine.Service.Name
	} else if p.PoolType == resources.PoolExternal {
		service = "yours, with " + resources.LabelMachineRequest + "=" + resources.LabelValue(machine.ID)
	}

	return []string{machine.ID, port, cmp.Or(strings.Join(xslices.Map(machine.Endpoints, netip.AddrPort.String), ","), notKnown), service}
}
