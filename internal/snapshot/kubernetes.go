// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// ReadKubernetes adds the Services and EndpointSlices that have our owner label. Those of an External pool have none.
func (s *Snapshot) ReadKubernetes(ctx context.Context, cluster *kube.Client) error {
	selector := resources.LabelOwner + "=" + resources.LabelValue(string(s.Provider))

	services, err := cluster.ListServices(ctx, selector)
	if err != nil {
		return fmt.Errorf("failed to list the Services: %w", err)
	}

	endpointSlices, err := cluster.ListSlices(ctx, selector)
	if err != nil {
		return fmt.Errorf("failed to list the EndpointSlices: %w", err)
	}

	s.add(services, endpointSlices)

	return nil
}

func (s *Snapshot) add(services []*corev1.Service, endpointSlices []*discoveryv1.EndpointSlice) {
	byName := map[string]*Objects{}

	for id, machine := range s.machines {
		byName[resources.ServiceName(id)] = &machine.Objects
	}

	for set, apiServer := range s.apiServers {
		byName[resources.APIServerServiceName(set)] = &apiServer.Objects
	}

	// The owner label is not enough: a copy of one of our Services under another name is its maker's.
	holder := func(name, request, set string) *Objects {
		switch {
		case byName[name] != nil:
		case request != "" && resources.ServiceName(request) == name:
			byName[name] = &s.machine(request).Objects
		case set != "" && resources.APIServerServiceName(set) == name:
			byName[name] = &s.apiServer(set).Objects
		}

		return byName[name]
	}

	for _, svc := range services {
		claim, _ := allocator.DecodeClaim(svc.Annotations)
		apiServer, _ := service.APIServerClaimOf(svc)
		request := cmp.Or(claim.MachineRequest, svc.Labels[resources.LabelMachineRequest])

		if objects := holder(svc.Name, request, cmp.Or(apiServer.MachineSet, svc.Labels[resources.LabelAPIServer])); objects != nil {
			objects.Service = svc
		}
	}

	for _, slice := range endpointSlices {
		name := slice.Labels[discoveryv1.LabelServiceName]

		// Kubernetes removes its own slices after their Service.
		if !IsOurSlice(slice) && (byName[name] == nil || byName[name].Service == nil) {
			continue
		}

		if objects := holder(name, slice.Labels[resources.LabelMachineRequest], slice.Labels[resources.LabelAPIServer]); objects != nil {
			objects.Slices = append(objects.Slices, slice)
		}
	}

	for _, apiServer := range s.apiServers {
		claim, _ := service.APIServerClaimOf(apiServer.Service)
		recorded := apiServer.Endpoint != nil && apiServer.Endpoint.TypedSpec().Service != ""

		apiServer.Orphaned = apiServer.InKubernetes() && !recorded && !slices.ContainsFunc(claim.MachineRequests, func(id string) bool {
			return s.machines[id] != nil && (s.machines[id].Request != nil || s.machines[id].Recorded())
		})
	}
}

// IsOurSlice tells an EndpointSlice that we wrote from one to which Kubernetes has copied our Service's labels.
func IsOurSlice(slice *discoveryv1.EndpointSlice) bool {
	return slice.Labels[discoveryv1.LabelManagedBy] == service.SliceManager
}
