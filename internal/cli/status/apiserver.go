// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// APIServer is the status of a machine set's API server endpoint, as the controller last recorded it.
type APIServer struct {
	MachineSet string                       `json:"machineSet"`
	Provider   resources.Provider           `json:"provider"`
	Phase      resources.APIServerPhase     `json:"phase"`
	Reason     resources.Reason             `json:"reason,omitempty"`
	Service    string                       `json:"service,omitempty"`
	Endpoints  []string                     `json:"endpoints"`
	Backends   []resources.APIServerBackend `json:"backends"`
	RecordedAt time.Time                    `json:"recordedAt,omitzero"`
	Problems   []Warning                    `json:"problems"`
	Warnings   []Warning                    `json:"warnings"`
}

// loadAPIServers returns the endpoints that the query is about: all, or those of the chosen machines' sets.
func (r *Reader) loadAPIServers(ctx context.Context, from view, providers []resources.Provider, chosen []*subject) ([]APIServer, error) {
	servers := []APIServer{}

	for _, provider := range slices.Sorted(slices.Values(providers)) {
		all, err := loadAll(ctx, from, resources.NewAPIServerEndpoint(provider, ""), "", "")
		if err != nil {
			return nil, err
		}

		for _, set := range slices.Sorted(maps.Keys(all)) {
			if r.query.matches(&Machine{MachineSet: set}) ||
				slices.ContainsFunc(chosen, func(s *subject) bool { return s.Provider == provider && s.MachineSet == set }) {
				servers = append(servers, apiServerOf(provider, all[set]))
			}
		}
	}

	return servers, nil
}

// apiServerOf makes all text from outside printable.
func apiServerOf(provider resources.Provider, endpoint *resources.APIServerEndpoint) APIServer {
	spec := endpoint.TypedSpec()
	server := APIServer{
		MachineSet: endpoint.Metadata().ID(), Provider: provider, Phase: spec.Phase, Reason: spec.Reason, Service: spec.Service,
		RecordedAt: endpoint.Metadata().Updated().UTC().Truncate(time.Second),
		Endpoints:  append([]string{}, xslices.Map(spec.Endpoints, output.Printable)...),
		Backends:   append([]resources.APIServerBackend{}, spec.Backends...),
	}

	makePrintable(&server.MachineSet, &server.Service)
	makePrintable(&server.Provider)
	makePrintable(&server.Phase)
	makePrintable(&server.Reason)

	for i := range server.Backends {
		backend := &server.Backends[i]
		backend.Address = backend.Address.WithZone("")

		makePrintable(&backend.MachineRequest)
		makePrintable(&backend.Probe)
	}

	explain := func(conditions []resources.Condition) []Warning {
		return append([]Warning{}, xslices.Map(conditions, func(condition resources.Condition) Warning {
			warning := Warning{Condition: condition}

			makePrintable(&warning.Reason)
			makePrintable(&warning.Message, &warning.Cure)

			if condition.Reason == resources.ReasonCertificateNotPatched {
				warning.Patch = strings.Join(xslices.Map(strings.Split(spec.ManualPatch, "\n"), output.Printable), "\n")
			}

			return warning
		})...)
	}

	server.Problems, server.Warnings = explain(spec.Problems), explain(spec.Warnings)

	return server
}

// describeAPIServers writes a table of its own. In a watch it comes again only when it has changed.
func (p *Printer) describeAPIServers(page *page, servers []APIServer) {
	rows := xslices.Map(servers, apiServerRow)

	if len(servers) == 0 || (p.last != nil && !p.Detail && reflect.DeepEqual(xslices.Map(p.last.APIServers, apiServerRow), rows)) {
		return
	}

	var text strings.Builder

	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)

	fmt.Fprintln(table, "API SERVERS OF\tENDPOINT\tPHASE\tSERVING\tREASON\n"+strings.Join(rows, "\n")) //nolint:errcheck // it goes to memory
	table.Flush()                                                                                      //nolint:errcheck // it goes to memory
	page.WriteString("\n" + text.String())

	if p.Stream && !p.Detail {
		page.line("")

		return
	}

	for _, server := range servers {
		for _, problem := range server.Problems {
			page.explain(page.paintAs("broken", string(problem.Reason))+": the API servers of "+server.MachineSet, problem)
		}

		for _, warning := range server.Warnings {
			page.explain(page.paintAs("warning", string(warning.Reason))+": the API servers of "+server.MachineSet, warning)
		}
	}
}

func apiServerRow(server APIServer) string {
	serving := xslices.Filter(server.Backends, func(backend resources.APIServerBackend) bool { return backend.Serving })

	return fmt.Sprintf("%s\t%s\t%s\t%d/%d\t%s",
		server.MachineSet, cmp.Or(strings.Join(server.Endpoints, ","), "-"), server.Phase, len(serving), len(server.Backends), cmp.Or(server.Reason, "-"))
}
