// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// checkTarget finds what would make a move fail after the old endpoint has been closed.
func checkTarget(ctx context.Context, cfg config.Config, seen observed, around view, chosen selected, wanted intent) step.Result {
	held, target := chosen.claim, wanted.target
	result := step.Result{Problem: wanted.problem}

	switch {
	case !result.OK():
		return result
	case allocator.HasService(held.Frozen.Type) || allocator.HasService(target.Frozen.Type):
		result = service.Failure(seen.kubeErr).And(seen.elsewhere())
	}

	switch {
	case !result.OK() || wanted.release || !wanted.movesEndpoint(held):
	case target.Frozen.Type == resources.PoolExternal:
		var found externalService

		if found, result = findExternalService(ctx, seen, around); result.OK() && !result.Pending {
			_, result = findExternalAddresses(ctx, seen, around, target, found)
		}
	case !service.IsOurs(seen.provider, seen.service) && seen.service != nil && allocator.HasService(target.Frozen.Type):
		result = service.Unwritable(seen.provider, seen.service)
	case target.Port == 0 && !allocator.Candidates(cfg, chosen.asked).IsZero():
		_, result = choosePort(cfg, seen, around, chosen, nil)
	}

	// Only a load balancer's address cannot be known beforehand.
	if poolType := target.Frozen.Type; result.OK() && wanted.movesEndpoint(held) && (poolType == resources.PoolNodePort || poolType == resources.PoolStatic) {
		var svc *corev1.Service

		if poolType == resources.PoolNodePort {
			svc = service.ForMachine(seen.provider, target, nil)
		}

		target.Endpoints = nil
		_, result = chooseAddresses(ctx, seen, around, target, svc)

		if result.OK() && poolType == resources.PoolNodePort {
			result = result.And(checkNodePorts(ctx, cfg, seen, around, chosen, target))
		}
	}

	if result.Stop = false; !result.OK() || result.Pending {
		result.Problem = cmp.Or(move.BlockedBy(result.Problem), move.Blocked("a first answer is on its way"))
	}

	return result
}

// reservePort returns the machine under its target, with a claim on the new port unless somebody else picks that.
func reservePort(ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, chosen selected, wanted intent) (selected, step.Result) {
	var result step.Result

	if !wanted.movesEndpoint(chosen.claim) {
		return chosen, result
	}

	wanted.target.Generation = chosen.claim.Generation + 1
	chosen.claim, chosen.rebinds = wanted.target, true

	switch poolType := chosen.claim.Frozen.Type; {
	case chosen.claim.Port != 0:
		_, result = keepPort(ctx, seen, around, claims, chosen.claim)
	case poolType == resources.PoolLoadBalancer, poolType == resources.PoolStatic:
		chosen.claim.Port, result = allocatePort(ctx, cfg, seen, around, claims, chosen)
	}

	return chosen, result
}

// isObsolete reports whether the machine's Service was made for another claim. It is replaced, as some of its fields cannot change.
func isObsolete(seen observed, chosen selected) bool {
	served, ok := servedClaim(seen)

	return (ok && len(move.Changes(served, chosen.claim)) > 0) || (!ok && chosen.rebinds && service.IsOurs(seen.provider, seen.service))
}

// closeService stops until the machine has no Service of ours.
func closeService(ctx context.Context, seen observed, write writers, chosen selected) step.Result {
	if seen.service == nil && (seen.kubeErr == nil || !allocator.HasService(chosen.claim.Frozen.Type)) {
		return step.Result{Skipped: true}
	}

	if _, moving := write.turn.Own(); !moving {
		return write.services.Close(ctx, seen.service, 0)
	}

	return write.services.Close(ctx, seen.service, chosen.drainTime())
}

// drainTime is ample for the EndpointSlice controller and kube-proxy to act on a closed Service, unless the rule has a shorter pause.
func (s selected) drainTime() time.Duration {
	return min(10*time.Second, move.Pause(s.asked.Pause, 0, false))
}

var freeingPort = resources.ReasonMoving.Because("release: its port is about to be freed")

// dropClaimsAtRest ends a release that needed no turn, once its warning has stood for a while.
// Another instance, whose config is older or newer, may be about to create the machine's Service.
func dropClaimsAtRest(ctx context.Context, seen observed, write writers, wait time.Duration) step.Result {
	if move.WarningOf(seen.status().Warnings).Message == freeingPort.Message {
		wait -= time.Since(seen.exposure.Metadata().Updated())
	}

	if wait > 0 {
		return step.Result{Problem: freeingPort, Recheck: wait}
	}

	result := dropClaims(ctx, seen, write)
	if !result.OK() {
		result.Problem = freeingPort // or the wait would start over; the log has the error
	}

	return result
}

// dropClaims frees a released machine's ports, once a write has shown that its patch is as it was read.
func dropClaims(ctx context.Context, seen observed, write writers) step.Result {
	err := write.patches.Prove(ctx, seen.provider.PatchID(seen.id), seen.patch)

	// First, as a binding that a crash left without its claim would give the port to the machine's next pool.
	if err == nil {
		err = write.claims.bind(ctx, "")
	}

	for _, claim := range write.claims.stored {
		if err == nil {
			err = write.claims.release(ctx, claim)
		}
	}

	return step.FromOmni(err)
}
