// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type claimedPort struct {
	// service is the Service of our name as it now is: a node port comes with one.
	service *corev1.Service
	claim   allocator.Claim
	// lost means that the port is now that of another live machine. The claim then has no endpoints.
	lost bool
}

// claimPort gives the machine one claim, and binds it in the exposure. The binding then holds until the machine moves.
func claimPort(
	ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, services service.Writer, chosen selected,
) (claimedPort, step.Result) {
	port := claimedPort{claim: chosen.claim, service: seen.service}
	if !chosen.rebinds {
		port.claim.Port = cmp.Or(boundPort(claims.bound()), port.claim.Port)
	}

	var result step.Result

	switch poolType := port.claim.Frozen.Type; {
	case port.claim.Port != 0:
		port.lost, result = keepPort(ctx, seen, around, claims, port.claim)
	case allocator.HasService(poolType) && seen.kubeErr != nil:
		// A Service that we cannot see may already have a port.
		result = service.Failure(seen.kubeErr).Stopping()
	case poolType == resources.PoolNodePort:
		port, result = allocateNodePort(ctx, cfg, seen, around, claims, services, chosen)
	default:
		port.claim.Port, result = allocatePort(ctx, cfg, seen, around, claims, chosen)
	}

	if result.Stop {
		port.claim.Endpoints = nil

		return port, result
	}

	id := resources.ClaimID(port.claim.Port)

	// Endpoints stand only under the settings that they were found with.
	if stored := claims.get(id).TypedSpec(); len(move.Changes(*stored, port.claim)) == 0 {
		port.claim.Endpoints, port.claim.Assigned = stored.Endpoints, stored.Assigned
	} else {
		port.claim.Endpoints = nil
	}

	if err := claims.save(ctx, id, port.claim); err != nil {
		return port, step.FromOmni(err)
	}

	return port, step.FromOmni(claims.bind(ctx, port.claim.Pool, id))
}

// keepPort makes sure of the claim on a port that the machine already has, and reports whether another live machine holds it.
func keepPort(ctx context.Context, seen observed, around view, claims *claims, claim allocator.Claim) (bool, step.Result) {
	id := resources.ClaimID(claim.Port)
	if claims.get(id) == nil {
		around.await(topicFreePort)
	}

	holder, err := claims.acquire(ctx, id, claim)
	if err != nil || holder == seen.id {
		return false, step.FromOmni(err)
	}

	other, err := readLiveRequest(ctx, around.omni, seen.provider, holder)
	if err != nil {
		return false, step.FromOmni(err)
	}

	return other != nil, step.Blocked(resources.ReasonPortTaken.Because("the port %d of this machine is claimed by %s", claim.Port, holder))
}

func allocatePort(ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, chosen selected) (uint16, step.Result) {
	var refused []uint16

	for {
		port, result := choosePort(cfg, seen, around, chosen, refused)
		if result.Stop {
			return 0, result
		}

		if claimed, err := tryPort(ctx, around, claims, chosen.claim, port); err != nil || claimed {
			return port, step.FromOmni(err)
		}

		refused = append(refused, port)
	}
}

// choosePort proposes a port from the pool's range, or says that the pool is full.
func choosePort(cfg config.Config, seen observed, around view, chosen selected, refused []uint16) (uint16, step.Result) {
	machine := seen.machine()

	forwarded, result := around.forwardedPorts(cfg, machine, chosen.Selection)
	if result.Stop {
		return 0, result
	}

	refused = slices.Concat(refused, forwarded.others)

	for _, candidates := range forwarded.before(allocator.Candidates(cfg, chosen.Selection)) {
		if port, ok := around.proposePort(machine, candidates, refused); ok {
			return port, step.Result{}
		}
	}

	full := step.Blocked(allocator.PoolFull(cfg, chosen.Selection, machine))
	if len(forwarded.others) > 0 {
		full.Problem.Message += ", or announced for other machines by config patches"
	}

	// The ledger did not know of these, so it may not see them come free either.
	if len(refused) > 0 {
		full.Recheck = step.RecheckInterval
	}

	return 0, full
}

// tryPort claims a new port, and reports false if another machine has it.
func tryPort(ctx context.Context, around view, claims *claims, claim allocator.Claim, port uint16) (bool, error) {
	claim.Port = port

	// Known from the start, these save an update.
	claim.Endpoints = slices.DeleteFunc(service.KnownEndpoints(claim), func(endpoint netip.AddrPort) bool {
		_, taken := around.announcer(endpoint)

		return taken
	})

	holder, err := claims.acquire(ctx, resources.ClaimID(port), claim)

	return holder == claim.MachineRequest, err
}

// dropUnboundClaims releases the claims that lost a race to be bound, or that the machine has moved away from and no longer announces.
func dropUnboundClaims(ctx context.Context, seen observed, claims *claims, patches patchrequest.Remover, patch announcement) step.Result {
	// The claim on a whole port has only the last of its addresses, so it is known by its ID.
	needed := slices.Concat(claims.bound(), xslices.FlatMap(slices.Concat(patch.endpoints, patch.retired), claimIDs))
	unbound := xslices.Filter(claims.stored, func(claim *resources.AllocatedEndpoint) bool { return !slices.Contains(needed, claim.Metadata().ID()) })

	if len(unbound) > 0 {
		if err := patches.Prove(ctx, seen.provider.PatchID(seen.id), patch.request); err != nil {
			return step.FromOmni(err)
		}
	}

	for _, claim := range unbound {
		if err := claims.release(ctx, claim); err != nil {
			return step.FromOmni(err)
		}
	}

	return step.Result{Skipped: true}
}
