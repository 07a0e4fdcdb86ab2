// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// recorded returns the providers' exposures, and their requests that have none, in the order of a report.
func recorded(snapshots []*snapshot.Snapshot) []*subject {
	var all []*subject

	for _, taken := range snapshots {
		for _, machine := range taken.Machines() {
			switch {
			case machine.Exposure != nil:
				all = append(all, exposed(taken.Provider, machine))
			case machine.Live():
				all = append(all, unexposed(taken.Provider, machine))
			}
		}
	}

	slices.SortFunc(all, func(a, b *subject) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.MachineSet, b.MachineSet), cmp.Compare(a.ID, b.ID))
	})

	return all
}

func newSubject(provider resources.Provider, id resource.ID) *subject {
	s := &subject{Machine: Machine{
		ID: id, Provider: provider, Backends: []netip.Addr{}, Warnings: []Warning{},
		Endpoints: []netip.AddrPort{}, ClusterEndpoints: []netip.AddrPort{}, RetiredEndpoints: []netip.AddrPort{},
	}}
	notReached := because(ReasonNotReached, "not reached")

	for _, name := range resources.Chain() {
		s.Links = append(s.Links, Link{Name: name, State: resources.LinkUnknown, Condition: notReached})
	}

	return s
}

func unexposed(provider resources.Provider, machine *snapshot.Machine) *subject {
	s := newSubject(provider, machine.ID)
	s.MachineSet, s.UUID = machine.MachineSet(), machine.UUID()

	cause := because(ReasonNotSelected, "not selected, or the controller is not running")
	if machine.Status == nil {
		cause = because(ReasonWaitingForProvider, "the infra provider %s has not taken up this machine request", provider)
	}

	s.LinkNamed(resources.LinkSelected).breaks(cause)

	return s
}

func exposed(provider resources.Provider, machine *snapshot.Machine) *subject {
	spec := machine.Exposure.TypedSpec()

	s := newSubject(provider, machine.ID)
	s.exposure = spec
	s.UUID, s.MachineSet, s.Pool, s.Service = spec.MachineID, spec.MachineSet, spec.Pool, spec.Service
	s.Endpoints = append(s.Endpoints, spec.Endpoints...)
	s.Backends = append(s.Backends, spec.Backends...)
	s.RetiredEndpoints = append(s.RetiredEndpoints, spec.Retired...)
	s.RecordedAt = machine.Exposure.Metadata().Updated().UTC().Truncate(time.Second)

	if machine.OwnsPatch {
		// Its copy of the claim is written with it, and the claim itself later.
		s.request = machine.Patch
		s.claim, _ = allocator.DecodeClaim(s.request.Metadata().Annotations().Raw())
		s.ClusterEndpoints = append(s.ClusterEndpoints, s.claim.Announcement.ClusterEndpoints...)
	}

	for i := range s.Links {
		if recorded, ok := spec.Link(s.Links[i].Name); ok {
			s.Links[i].State, s.Links[i].Condition = recorded.State, recorded.Condition
		}
	}

	if spec.Phase == resources.PhaseReleased {
		for i, link := range s.Links {
			if link.Reason == ReasonNotReached {
				s.Links[i] = Link{Name: link.Name, State: resources.LinkUnused}
			}
		}
	}

	s.Warnings = append(s.Warnings, xslices.Map(spec.Warnings, WarningOf)...)

	return s
}

// WarningOf takes a recorded condition apart: from its second line on, a cure is a patch.
func WarningOf(condition resources.Condition) Warning {
	var patch string

	condition.Cure, patch, _ = strings.Cut(condition.Cure, "\n")

	return Warning{Condition: condition, Patch: printableLines(patch)}
}

func printableLines(text string) string {
	return strings.Join(xslices.Map(strings.Split(text, "\n"), output.Printable), "\n")
}

func (s *subject) warnsOf(reason resources.Reason) bool {
	return slices.ContainsFunc(s.Warnings, func(warning Warning) bool { return warning.Reason == reason })
}

// live reports whether the machine has an exposure that is meant to last.
func (s *subject) live() bool {
	return s.exposure != nil && s.exposure.Phase != resources.PhaseReleasing
}

// announced reports whether a patch request stands, which it may while an earlier link is broken.
func (s *subject) announced() bool {
	return s.live() && len(s.Endpoints) > 0
}

func (s *subject) sumUp() {
	broken, unknown := s.first(resources.LinkBroken), s.first(resources.LinkUnknown)

	switch {
	case s.exposure == nil:
		s.State, s.Link, s.Reason = StateUnexposed, broken.Name, broken.Reason
	case !s.live():
		s.State = StateReleasing
	// A link that the release itself has broken is no fault.
	case s.exposure.Phase == resources.PhaseReleased && (broken.Name == "" || broken.Reason == resources.ReasonMoving):
		s.State = StateReleased
	case broken.Name != "":
		s.State, s.Link, s.Reason = StateBroken, broken.Name, broken.Reason
	case s.LinkNamed(resources.LinkPeersUp).State == resources.LinkOK:
		s.State = StateReady
	default:
		s.State, s.Link, s.Reason = StateUnknown, unknown.Name, unknown.Reason
	}
}

// apiServers returns the endpoints that the query is about: all, or those of the chosen machines' sets.
func (q Query) apiServers(snapshots []*snapshot.Snapshot, chosen []*subject) []APIServer {
	servers := []APIServer{}

	for _, taken := range snapshots {
		for _, server := range taken.APIServers() {
			inSet := func(s *subject) bool { return s.Provider == taken.Provider && s.MachineSet == server.MachineSet }

			member := slices.IndexFunc(chosen, inSet)
			if server.Endpoint == nil || (member < 0 && !q.matches(&Machine{MachineSet: server.MachineSet})) {
				continue
			}

			shown := apiServerOf(taken.Provider, server.Endpoint)

			// Its phase and backends are as old as its machines' links.
			if member >= 0 {
				down := xslices.Filter(chosen[member].Warnings, func(warning Warning) bool { return warning.Reason == resources.ReasonControllerDown })
				shown.Warnings = slices.Insert(shown.Warnings, 0, down...)
			}

			servers = append(servers, shown)
		}
	}

	return servers
}

func apiServerOf(provider resources.Provider, endpoint *resources.APIServerEndpoint) APIServer {
	spec := endpoint.TypedSpec()

	explain := func(condition resources.Condition) Warning {
		if condition.Reason != resources.ReasonCertificateNotPatched {
			return Warning{Condition: condition}
		}

		return Warning{Condition: condition, Patch: printableLines(spec.ManualPatch)}
	}

	server := APIServer{
		MachineSet: endpoint.Metadata().ID(), Provider: provider, Phase: spec.Phase, Reason: spec.Reason, Service: spec.Service,
		RecordedAt: endpoint.Metadata().Updated().UTC().Truncate(time.Second),
		Endpoints:  append([]string{}, spec.Endpoints...),
		Backends:   append([]resources.APIServerBackend{}, spec.Backends...),
		Problems:   append([]Warning{}, xslices.Map(spec.Problems, explain)...),
		Warnings:   append([]Warning{}, xslices.Map(spec.Warnings, explain)...),
	}

	// An IPv6 zone is free text.
	for i, backend := range server.Backends {
		server.Backends[i].Address = backend.Address.WithZone("")
	}

	return server
}
