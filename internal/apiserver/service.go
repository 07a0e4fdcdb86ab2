// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// bindService records in Omni that the Service of our name is this set's, before there is one. Only a bound Service is written or deleted.
// It returns the Service that the status is to name.
func bindService(ctx context.Context, seen observed, endpoint *endpointWriter, status resources.APIServerEndpointSpec) (string, step.Result) {
	switch elsewhere := seen.elsewhere(); {
	case status.Service == seen.serviceName():
		return status.Service, step.Result{}
	case elsewhere.Stop:
		return status.Service, elsewhere
	case seen.kubeErr != nil:
		return status.Service, service.Failure(seen.kubeErr).Stopping()
	case seen.service == nil || isRestorable(seen):
		status.Service = seen.serviceName()

		result := save(ctx, endpoint, status)

		return endpoint.Spec().Service, result
	case !service.IsOurs(seen.provider, seen.service):
		return status.Service, service.Unwritable(seen.provider, seen.service).Stopping()
	}

	taken := resources.ReasonServiceNameTaken.Because("the Service %s serves machines that this Omni does not know", seen.serviceName())
	taken.Cure = "Check the Omni endpoint and the provider ID; if they are right, delete that Service."

	return status.Service, step.Result{Problem: taken, Recheck: step.RecheckInterval, Stop: true}
}

// keepService returns the set's Service, and stops if it has none.
func keepService(ctx context.Context, seen observed, services service.Writer, claim Claim) (*corev1.Service, step.Result) {
	svc, result := services.Ensure(ctx, seen.service, service.ForAPIServer(seen.provider, claim, seen.service))
	if !service.IsOurs(seen.provider, svc) {
		return nil, result.Stopping()
	}

	return svc, result
}

// findAddresses works out where clients connect, and which names the certificates need for that.
func findAddresses(seen observed, around view, status resources.APIServerEndpointSpec, svc *corev1.Service) (Addresses, step.Result) {
	network := service.Network{Service: svc, Warning: around.cache.Warning(svc)}

	for _, problem := range seen.status().Problems {
		network.Warning = cmp.Or(network.Warning, service.QuotedWarning(problem))
	}

	found := ChooseAddresses(status.Claim, status.Hosts, network)

	if !isMove(status.Hosts, found.Hosts) {
		return found, step.Result{Problem: found.Problem}
	}

	// A new name restarts the API servers, and the cache may be behind what another instance has seen.
	if seen.kubeErr != nil {
		return heldAddresses(status), service.Failure(seen.kubeErr)
	}

	if wait := around.waitToMove(); wait > 0 {
		return heldAddresses(status), step.Result{Problem: heldMismatch(seen.status()), Recheck: wait}
	}

	return found, step.Result{Problem: found.Problem}
}

func isMove(from, to []string) bool {
	return len(from) > 0 && !slices.Equal(from, to)
}

func heldAddresses(status resources.APIServerEndpointSpec) Addresses {
	return Addresses{Hosts: status.Hosts, Endpoints: status.Endpoints, Names: status.CertificateNames, Assigned: status.Claim.Assigned}
}

// heldMismatch returns what was wrong with the held hosts, or the status would follow each flap after all.
func heldMismatch(before resources.APIServerEndpointSpec) resources.Condition {
	for _, problem := range before.Problems {
		if problem.Reason == resources.ReasonAddressMismatch {
			return problem
		}
	}

	return resources.Condition{}
}

// removeService has a problem while the Service is still there.
func removeService(ctx context.Context, seen observed, services service.Remover) step.Result {
	if seen.status().Service == "" {
		return step.Result{}
	}

	name := resources.APIServerServiceName(seen.set)

	if result := services.RemoveSlices(ctx, name); !result.OK() {
		return result
	}

	return services.Remove(ctx, name)
}
