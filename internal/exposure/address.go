// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// findAddresses works out the endpoints, and returns the claim as it has saved it with them.
func findAddresses(
	ctx context.Context, seen observed, around view, claims *claims, claim allocator.Claim, svc *corev1.Service,
) (allocator.Claim, step.Result) {
	found, result := chooseAddresses(ctx, seen, around, claim, svc)

	// Another instance may have seen a newer Service than our cache has.
	if allocator.HasService(claim.Frozen.Type) && around.cache != nil && seen.kubeErr != nil && !slices.Equal(found.Endpoints, claim.Endpoints) {
		return claim, service.Failure(seen.kubeErr).And(result).Stopping()
	}

	claim.Endpoints, claim.Assigned = found.Endpoints, found.Assigned

	return claim, step.FromOmni(claims.save(ctx, resources.ClaimID(claim.Port), claim)).And(result)
}

// chooseAddresses gathers what the decision needs, and then takes out the endpoints that are another machine's.
func chooseAddresses(ctx context.Context, seen observed, around view, claim allocator.Claim, svc *corev1.Service) (service.Addresses, step.Result) {
	var result step.Result

	network := service.Network{Service: svc, Lookup: around.lookup.Noting(&result.Pending)}

	if svc != nil {
		link, _ := seen.status().Link(resources.LinkAddress)
		network.Warning = cmp.Or(around.cache.Warning(svc), service.QuotedWarning(link.Condition))
	}

	if service.NeedsNodes(claim, svc) {
		network.Nodes, result = listNodes(around)
	}

	found := service.ChooseAddresses(claim, network)
	result.Problem = cmp.Or(result.Problem, found.Problem)

	// All of a flapping address's endpoints are announced, so following it can wait.
	if isReturn(seen.status(), found.Endpoints) {
		if wait := around.returns.Wait(seen.id); wait > 0 {
			found, result.Recheck = service.Addresses{Endpoints: claim.Endpoints, Assigned: claim.Assigned, Unconfirmed: true}, wait
		}
	}

	var conflicts step.Result

	found.Endpoints, conflicts = withoutConflicts(ctx, seen, around, claim, found.Endpoints, found.Unconfirmed)

	return found, conflicts.And(result)
}

func listNodes(around view) ([]*corev1.Node, step.Result) {
	around.await(topicNodes)

	nodes, listed, err := around.cache.Nodes()
	if err == nil {
		return nodes, step.Result{Pending: !listed}
	}

	problem := resources.ReasonNoNodeAddress.Because("the nodes cannot be listed; the log has the error")
	problem.Cure = "Allow this process to list and watch nodes, or set `advertise` on the pool."

	return nil, step.Result{Problem: problem, Err: err}
}

// withoutConflicts leaves out the endpoints that must not be announced. Only evidence counts: an endpoint that leads nowhere stands.
func withoutConflicts(
	ctx context.Context, seen observed, around view, claim allocator.Claim, endpoints []netip.AddrPort, unconfirmed bool,
) ([]netip.AddrPort, step.Result) {
	var result step.Result

	return xslices.Filter(endpoints, func(endpoint netip.AddrPort) bool {
		var conflict step.Result

		if !slices.Contains(claim.Endpoints, endpoint) {
			conflict = claimedByOther(ctx, seen, around, endpoint)
		}

		if conflict.OK() && unconfirmed {
			conflict = conflict.And(leadsElsewhere(ctx, seen, around, claim, endpoint))
		}

		result = conflict.And(result)

		return conflict.OK()
	}), result
}

// claimedByOther reports another machine that has the endpoint. The ledger may be behind, so its word withdraws none that is announced.
func claimedByOther(ctx context.Context, seen observed, around view, endpoint netip.AddrPort) step.Result {
	other, taken := around.announcer(endpoint)

	if taken && slices.Contains(seen.announced(), endpoint) {
		theirs, err := readClaims(ctx, around.omni, seen.provider, other, claimIDs(endpoint))
		if err != nil {
			return step.Result{Err: err}
		}

		taken = slices.ContainsFunc(theirs, func(claim *resources.AllocatedEndpoint) bool {
			return slices.Contains(claim.TypedSpec().Endpoints, endpoint)
		})
	}

	if !taken {
		return step.Result{}
	}

	return step.Result{Problem: resources.ReasonEndpointConflict.Because("%s is the endpoint of %s", endpoint, other)}
}

// leadsElsewhere reports another machine's Service at the endpoint. It reads that afresh, as the cache may hold one that is gone.
func leadsElsewhere(ctx context.Context, seen observed, around view, claim allocator.Claim, endpoint netip.AddrPort) step.Result {
	var result step.Result

	around.await(topicPort(endpoint.Port()))

	for _, other := range around.othersOnPort(endpoint.Port()) {
		if !service.LeadsTo(claim, endpoint, other) {
			continue
		}

		current, err := around.uncached.Service(ctx, other.Name)
		leads := current != nil && service.LeadsTo(claim, endpoint, current)

		// Without an answer, what is announced stays as it is.
		if err != nil {
			result.Err, leads = fmt.Errorf("kubernetes: %w", err), !slices.Contains(seen.announced(), endpoint)
		}

		if leads {
			result.Problem = resources.ReasonEndpointConflict.Because("%s now leads to the Service %s of another machine", endpoint, other.Name)

			break
		}
	}

	return result
}
