// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"context"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Orphan is what Kubernetes has of ours for a machine, or for a set's API server endpoint, of which this Omni knows nothing.
type Orphan struct {
	// Machine is empty for an API server endpoint.
	Machine    resource.ID
	MachineSet string
	Objects
}

// ServiceName returns the name of its Service, of which only EndpointSlices may be left.
func (o Orphan) ServiceName() string {
	if o.Machine == "" {
		return resources.APIServerServiceName(o.MachineSet)
	}

	return resources.ServiceName(o.Machine)
}

// HasBackend reports whether something still runs behind the Service.
func (o Objects) HasBackend() bool {
	if o.Service == nil {
		return false
	}

	backends, problem := service.Backends(o.Service, o.Slices)

	return len(backends) > 0 || problem.Reason == resources.ReasonMultipleBackends
}

// Orphans returns those of the machines, and then those of the API server endpoints.
func (s *Snapshot) Orphans() []Orphan {
	var orphans []Orphan

	for _, machine := range s.Machines() {
		if machine.Orphaned() {
			orphans = append(orphans, Orphan{Machine: machine.ID, MachineSet: machine.MachineSet(), Objects: machine.Objects})
		}
	}

	for _, apiServer := range s.APIServers() {
		if apiServer.Orphaned {
			orphans = append(orphans, Orphan{MachineSet: apiServer.MachineSet, Objects: apiServer.Objects})
		}
	}

	return orphans
}

// ReadOrphans is safe beside a running controller. A machine is in Omni before it has a Service, so Omni is read last, and afresh.
func ReadOrphans(ctx context.Context, st state.CoreState, provider resources.Provider, cluster *kube.Client) ([]Orphan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	services, endpointSlices, err := listObjects(ctx, provider, cluster)
	if err != nil {
		return nil, err
	}

	s, err := Read(ctx, NewMirror(ctx, st), provider)
	if err != nil {
		return nil, err
	}

	s.add(services, endpointSlices)

	return s.Orphans(), nil
}
