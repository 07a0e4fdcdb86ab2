// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// externalService is the Service that somebody else has labelled for a machine.
type externalService struct {
	// labelled is nil unless there is exactly one. usable is the same, if it has a port that we can announce.
	labelled, usable *corev1.Service
	port             uint16
}

func findExternalService(ctx context.Context, seen observed, around view) (externalService, step.Result) {
	if around.cache == nil {
		return externalService{}, service.Failure(seen.kubeErr).Stopping()
	}

	// A shortened label does not tell which machine to wake.
	label := resources.LabelValue(seen.id)
	if label != seen.id {
		around.await(topicLabel(label))
	}

	cached := around.cache.ForeignServices(label)
	found, problem := chooseExternalService(seen.id, seen.namespace, cached)

	// A claim that is not bound counts too: another instance may be about to bind it.
	if seen.cached || (found.usable == nil && len(heldEndpoints(seen)) == 0 && len(seen.claims) == 0) {
		return found, step.Result{Problem: problem}
	}

	// A cache that is behind must not undo another instance's work. Its next event brings a new pass.
	switch current, err := isCacheCurrent(ctx, around, cached, found.usable); {
	case err != nil:
		return found, service.Failure(err).Stopping()
	case !current:
		// A Service that the cache has never seen may go again without an event.
		return found, step.Result{Problem: problem, Recheck: step.RecheckInterval, Pending: true, Stop: true}
	default:
		return found, step.Result{Problem: problem}
	}
}

// ExternalServiceProblem says why none of the Services that have a machine's label can serve it, if that is so.
func ExternalServiceProblem(request resource.ID, namespace string, services []*corev1.Service) resources.Condition {
	_, problem := chooseExternalService(request, namespace, services)

	return problem
}

// serviceOf returns the Service that leads to the machine as far as the cache shows, or nil.
func serviceOf(seen observed, around view, claim allocator.Claim) *corev1.Service {
	if claim.Frozen.Type != resources.PoolExternal || around.cache == nil {
		return seen.service
	}

	found, _ := chooseExternalService(seen.id, seen.namespace, around.cache.ForeignServices(resources.LabelValue(seen.id)))

	return found.usable
}

func chooseExternalService(request resource.ID, namespace string, services []*corev1.Service) (externalService, resources.Condition) {
	label := resources.LabelMachineRequest + "=" + resources.LabelValue(request)
	services = xslices.Filter(services, func(svc *corev1.Service) bool { return svc.DeletionTimestamp == nil })

	if len(services) == 0 {
		return externalService{}, resources.ReasonExternalServiceMissing.Because("no Service in the namespace %s has the label %s", namespace, label)
	}

	if len(services) > 1 {
		names := xslices.Map(services, (*corev1.Service).GetName)

		return externalService{}, resources.ReasonMultipleServices.Because("the Services %s all have the label %s", strings.Join(names, ", "), label)
	}

	port, problem := service.ExternalPort(services[0])
	if problem.Reason != "" {
		return externalService{labelled: services[0]}, problem
	}

	return externalService{labelled: services[0], usable: services[0], port: port}, problem
}

// isCacheCurrent lists only where no Service is usable, as a list by label costs the API server a scan of the namespace.
func isCacheCurrent(ctx context.Context, around view, cached []*corev1.Service, usable *corev1.Service) (bool, error) {
	same := func(a, b *corev1.Service) bool { return a.Name == b.Name && a.ResourceVersion == b.ResourceVersion }

	if usable == nil {
		current, err := around.uncached.ForeignServices(ctx, resources.LabelValue(around.id))

		return slices.EqualFunc(current, cached, same), err
	}

	current, err := around.uncached.Service(ctx, usable.Name)

	return current != nil && same(current, usable), err
}

// heldEndpoints returns the endpoints of the bound claims, or else what is announced.
func heldEndpoints(seen observed) []netip.AddrPort {
	var endpoints []netip.AddrPort

	for _, id := range seen.status().Claims {
		claim := findClaim(seen.claims, id)
		if claim == nil {
			return seen.outside()
		}

		endpoints = append(endpoints, claim.TypedSpec().Endpoints...)
	}

	if len(endpoints) == 0 {
		return seen.outside()
	}

	return endpoints
}

func findExternalAddresses(ctx context.Context, seen observed, around view, claim allocator.Claim, found externalService) ([]netip.AddrPort, step.Result) {
	claim.Endpoints, claim.Port = heldEndpoints(seen), cmp.Or(found.port, claim.Port)

	addresses, result := chooseAddresses(ctx, seen, around, claim, found.usable)
	if found.usable != nil {
		return addresses.Endpoints, result
	}

	result.Skipped = result.Problem.Reason != resources.ReasonEndpointConflict

	if len(claim.Endpoints) == 0 {
		return nil, result
	}

	return addresses.Endpoints, result
}

// claimEndpoints binds a claim for each endpoint that it can have, and returns the machine's claim with those endpoints.
func claimEndpoints(
	ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, claim allocator.Claim, endpoints []netip.AddrPort,
) (allocator.Claim, step.Result) {
	claimed, result := acquireEndpoints(ctx, cfg, seen, around, claims, claim, endpoints)

	// With nothing new to be had, the last endpoints stand, unless they now lead to another machine.
	if !result.Stop && len(claimed) == 0 {
		claim.Endpoints = heldEndpoints(seen)
		kept, conflicts := withoutConflicts(ctx, seen, around, claim, claim.Endpoints, true)

		var again step.Result

		if claimed, again = acquireEndpoints(ctx, cfg, seen, around, claims, claim, kept); again.Stop {
			return claim, again
		}

		result.Err = conflicts.Err
	}

	if result.Stop {
		return claim, result
	}

	result.Skipped = len(claimed) == 0 && result.OK()

	claim, err := bindEndpoints(ctx, cfg, claims, claim, claimed)
	if err != nil {
		return claim, step.FromOmni(err)
	}

	return claim, result
}

// acquireEndpoints returns the endpoints that could be claimed, and why any could not.
func acquireEndpoints(
	ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, spec allocator.Claim, endpoints []netip.AddrPort,
) ([]netip.AddrPort, step.Result) {
	var (
		claimed []netip.AddrPort
		result  step.Result
	)

	for _, endpoint := range endpoints {
		id := externalClaimID(cfg, claims, endpoint)

		if claims.get(id) == nil {
			around.await(topicFreePort)

			if !around.ledger.Allows(seen.machine(), endpoint.Port()) && !slices.Contains(seen.announced(), endpoint) {
				result.Problem = resources.ReasonEndpointConflict.Because("the port %d is reserved for another machine or set", endpoint.Port())

				continue
			}
		}

		spec.Port, spec.Endpoints = endpoint.Port(), []netip.AddrPort{endpoint}

		switch holder, err := claims.acquire(ctx, id, spec); {
		case err != nil:
			return nil, step.FromOmni(err)
		case holder == seen.id:
			claimed = append(claimed, endpoint)
		default:
			result.Problem = resources.ReasonEndpointConflict.Because("the endpoint %s is claimed by %s", endpoint, holder)
		}
	}

	return claimed, result
}

// externalClaimID prefers a claim that the machine has, so that an edit of another pool's range changes nothing here.
func externalClaimID(cfg config.Config, claims *claims, endpoint netip.AddrPort) resource.ID {
	for _, id := range claimIDs(endpoint) {
		if claims.get(id) != nil {
			return id
		}
	}

	return service.ExternalClaimID(cfg, endpoint)
}

func bindEndpoints(ctx context.Context, cfg config.Config, claims *claims, claim allocator.Claim, claimed []netip.AddrPort) (allocator.Claim, error) {
	var ids []resource.ID

	byClaim := map[resource.ID][]netip.AddrPort{}
	claim.Endpoints, claim.Port = claimed, 0

	for _, endpoint := range claimed {
		id := externalClaimID(cfg, claims, endpoint)
		if byClaim[id] == nil {
			ids = append(ids, id)
		}

		byClaim[id], claim.Port = append(byClaim[id], endpoint), endpoint.Port()
	}

	if err := claims.bind(ctx, claim.Pool, ids...); err != nil {
		return claim, err
	}

	for _, id := range ids {
		spec := claim
		spec.Port, spec.Endpoints = byClaim[id][0].Port(), byClaim[id]

		if err := claims.save(ctx, id, spec); err != nil {
			return claim, err
		}
	}

	return claim, nil
}
