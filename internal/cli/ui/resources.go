// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"go.yaml.in/yaml/v4"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The kinds that have a table, as URLs name them.
const (
	kindExposures  = "exposures"
	kindClaims     = "endpoints"
	kindAPIServers = "apiservers"
)

func text[T ~string](value T) cell { return cell{Text: output.Printable(string(value))} }

// linked leads to the page of that name for an ID.
func linked(name, id string) cell { return cell{output.Printable(id), link(name, "id", id)} }

func yamlLink(kind string, provider resources.Provider, id string) string {
	return link("resource", "kind", kind, "provider", string(provider), "id", id)
}

// resourceTable leads each row with its provider, if there are several.
func (v *view) resourceTable(query url.Values, names []string, rows [][]cell) table {
	if len(v.Details.Installations) > 1 {
		return newTable(query, pageSize, append([]string{"Provider*"}, names...), rows)
	}

	return newTable(query, pageSize, names, xslices.Map(rows, func(row []cell) []cell { return row[1:] }))
}

func exposuresOf(v *view, query url.Values) any {
	machines := slices.SortedStableFunc(slices.Values(v.Machines), func(a, b report.Machine) int { return byState(a.State, b.State) })
	names := []string{"Machine", "State*", "Link", "Reason*", "Endpoint", "Peers", "Set*", "Pool*", "Warnings", ""}

	return v.resourceTable(query, names, xslices.Map(machines, func(m report.Machine) []cell {
		var peers, source cell

		if m.Peers != nil {
			peers.Text = fmt.Sprintf("%d/%d", m.Peers.Up, m.Peers.Total)
		}

		if m.State != report.StateUnexposed {
			source = cell{"YAML", yamlLink(kindExposures, m.Provider, m.ID)}
		}

		warnings := xslices.Map(m.Warnings, func(warning report.Warning) string { return string(warning.Reason) })

		return []cell{
			text(m.Provider), linked("machine", m.ID), text(m.State), text(m.Link), text(m.Reason), text(output.Join(m.Endpoints)), peers,
			text(m.MachineSet), text(m.Pool), text(strings.Join(warnings, ", ")), source,
		}
	}))
}

func claimsOf(v *view, query url.Values) any {
	var rows [][]cell

	for _, one := range v.Details.Installations {
		for _, claim := range claims(one) {
			id, spec := claim.Metadata().ID(), claim.TypedSpec()

			rows = append(rows, []cell{
				text(one.Provider), text(id), text(output.Join(spec.Endpoints)), linked("machine", spec.MachineRequest),
				text(spec.MachineSet), text(spec.Pool), text(spec.Frozen.Type),
				{"YAML", yamlLink(kindClaims, one.Provider, id)},
			})
		}
	}

	sortRows(rows, 1, 1)

	return v.resourceTable(query, []string{"Claim", "Endpoint", "Machine", "Set*", "Pool*", "Type*", ""}, rows)
}

func claims(of report.Installation) (all []*resources.AllocatedEndpoint) {
	for _, machine := range of.Machines() {
		all = append(all, machine.Claims...)
	}

	return all
}

func apiServersOf(v *view, query url.Values) any {
	rows := xslices.Map(v.APIServers, func(server report.APIServer) []cell {
		serving := xslices.Filter(server.Backends, func(backend resources.APIServerBackend) bool { return backend.Serving })
		page := yamlLink(kindAPIServers, server.Provider, server.MachineSet)

		return []cell{
			text(server.Provider),
			{server.MachineSet, page},
			text(server.Phase), text(server.Reason), text(strings.Join(server.Endpoints, ",")),
			text(fmt.Sprintf("%d/%d", len(serving), len(server.Backends))), text(server.Service),
			{"YAML", page},
		}
	})

	sortRows(rows, 2, 1)

	return v.resourceTable(query, []string{"Set", "State*", "Reason*", "Endpoint", "Serving", "Service", ""}, rows)
}

// resourceOf shows one resource, and what the report says of it if it has no other page.
func resourceOf(v *view, query url.Values) any {
	kind, provider, id := query.Get("kind"), resources.Provider(query.Get("provider")), query.Get("id")

	res := v.find(kind, provider, id)
	if res == nil {
		return nil
	}

	var found findings

	found.addAPIServers(xslices.Filter(v.APIServers, func(server report.APIServer) bool {
		return kind == kindAPIServers && server.Provider == provider && server.MachineSet == id
	}))

	return struct {
		Type, YAML string
		Findings   findings
	}{res.Metadata().Type(), asYAML(res), found}
}

// find returns nil if there is no such resource.
func (v *view) find(kind string, provider resources.Provider, id string) resource.Resource {
	for _, one := range xslices.Filter(v.Details.Installations, func(one report.Installation) bool { return one.Provider == provider }) {
		for _, machine := range one.Machines() {
			if kind == kindExposures && machine.ID == id && machine.Exposure != nil {
				return machine.Exposure
			}
		}

		for _, claim := range claims(one) {
			if kind == kindClaims && claim.Metadata().ID() == id {
				return claim
			}
		}

		for _, server := range one.APIServers() {
			if kind == kindAPIServers && server.MachineSet == id && server.Endpoint != nil {
				return server.Endpoint
			}
		}
	}

	return nil
}

// asYAML has the form that omnictl prints.
func asYAML(res resource.Resource) string {
	data, err := yaml.Marshal(map[string]any{"metadata": res.Metadata(), "spec": res.Spec()})
	if err != nil {
		return "# " + err.Error()
	}

	var printable strings.Builder

	output.Indent(&printable, 0, string(data))

	return printable.String()
}
