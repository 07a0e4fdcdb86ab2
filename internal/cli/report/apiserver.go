// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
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

// apiServers returns the endpoints that the query is about: all, or those of the chosen machines' sets.
func (q Query) apiServers(snapshots []*snapshot.Snapshot, chosen []*subject) []APIServer {
	servers := []APIServer{}

	for _, taken := range snapshots {
		for _, server := range taken.APIServers() {
			inSet := func(s *subject) bool { return s.Provider == taken.Provider && s.MachineSet == server.MachineSet }

			if server.Endpoint != nil && (q.matches(&Machine{MachineSet: server.MachineSet}) || slices.ContainsFunc(chosen, inSet)) {
				servers = append(servers, apiServerOf(taken.Provider, server.Endpoint))
			}
		}
	}

	return servers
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
