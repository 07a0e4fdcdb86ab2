// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func label(res resource.Resource, key string) string {
	value, _ := res.Metadata().Labels().Get(key)

	return value
}

func (r *Reader) providers(requests map[resource.ID]*infra.MachineRequest) []resources.Provider {
	if r.query.Provider != "" {
		return []resources.Provider{r.query.Provider}
	}

	found := map[resources.Provider]struct{}{}

	for _, request := range requests {
		if id := label(request, omni.LabelInfraProviderID); id != "" {
			found[resources.Provider(id)] = struct{}{}
		}
	}

	return slices.Collect(maps.Keys(found))
}

// loadRecorded returns the providers' exposures, and their requests that have none, in the order of a report.
func loadRecorded(ctx context.Context, from view, providers []resources.Provider, requests map[resource.ID]*infra.MachineRequest) ([]*subject, error) {
	statuses, err := loadAll(ctx, from, infra.NewMachineRequestStatus(""), "", "")
	if err != nil {
		return nil, err
	}

	var all []*subject

	for _, provider := range providers {
		if err = provider.Register(); err != nil {
			return nil, err
		}

		exposures, err := loadAll(ctx, from, resources.NewKubeSpanExposure(provider, ""), "", "")
		if err != nil {
			return nil, err
		}

		for _, exposure := range exposures {
			all = append(all, exposed(provider, exposure))
		}

		for id, request := range requests {
			if exposures[id] == nil && label(request, omni.LabelInfraProviderID) == string(provider) && request.Metadata().Phase() == resource.PhaseRunning {
				all = append(all, unexposed(provider, request, statuses[id]))
			}
		}
	}

	slices.SortFunc(all, func(a, b *subject) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.MachineSet, b.MachineSet), cmp.Compare(a.ID, b.ID))
	})

	return all, nil
}

func newSubject(provider resources.Provider, id resource.ID) *subject {
	s := &subject{Machine: Machine{ID: id, Provider: provider, Endpoints: []netip.AddrPort{}, Backends: []netip.Addr{}, Warnings: []Warning{}}}
	notReached := because(ReasonNotReached, "not reached")

	for _, name := range resources.Chain() {
		s.Links = append(s.Links, Link{Name: name, State: resources.LinkUnknown, Condition: notReached})
	}

	return s
}

func unexposed(provider resources.Provider, request *infra.MachineRequest, status *infra.MachineRequestStatus) *subject {
	s := newSubject(provider, request.Metadata().ID())
	s.MachineSet = label(request, omni.LabelMachineRequestSet)

	if status == nil {
		s.link(resources.LinkSelected).breaks(because(ReasonWaitingForProvider, "the infra provider %s has not taken up this machine request", provider))

		return s
	}

	s.UUID = status.TypedSpec().Value.Id
	s.link(resources.LinkSelected).breaks(because(ReasonNotSelected, "not selected, or the controller is not running"))

	return s
}

func exposed(provider resources.Provider, exposure *resources.KubeSpanExposure) *subject {
	spec := exposure.TypedSpec()

	s := newSubject(provider, exposure.Metadata().ID())
	s.exposure = spec
	s.UUID, s.MachineSet, s.Pool, s.Service = spec.MachineID, spec.MachineSet, spec.Pool, spec.Service
	s.Endpoints = append(s.Endpoints, spec.Endpoints...)
	s.Backends = append(s.Backends, spec.Backends...)
	s.RecordedAt = exposure.Metadata().Updated().UTC().Truncate(time.Second)

	for i := range s.Links {
		if recorded, ok := spec.Link(s.Links[i].Name); ok {
			s.Links[i].State, s.Links[i].Condition = recorded.State, recorded.Condition
		}
	}

	for _, warning := range spec.Warnings {
		s.Warnings = append(s.Warnings, Warning{Condition: warning})
	}

	return s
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
	broken, isBroken := s.first(resources.LinkBroken)
	unknown, _ := s.first(resources.LinkUnknown)

	switch {
	case s.exposure == nil:
		s.State, s.Link, s.Reason = StateUnexposed, broken.Name, broken.Reason
	case !s.live():
		s.State = StateReleasing
	case isBroken:
		s.State, s.Link, s.Reason = StateBroken, broken.Name, broken.Reason
	case s.link(resources.LinkPeersUp).State == resources.LinkOK:
		s.State = StateReady
	default:
		s.State, s.Link, s.Reason = StateUnknown, unknown.Name, unknown.Reason
	}
}
