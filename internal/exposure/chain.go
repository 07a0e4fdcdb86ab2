// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package exposure takes one machine from its MachineRequestStatus to a Service and a ConfigPatchRequest, and back.
//
// This file is the chain. Each step takes what was observed and the writer that it needs, and returns its result.
package exposure

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// writers are all that a pass can change, its status aside. In a pass over the caches they refuse.
type writers struct {
	claims   *claims
	services service.Keeper
	patches  patchrequest.Keeper
	turn     *move.Turn
}

// serve keeps a live machine's endpoint. If its rule has it follow an edit, it waits for its turn, and then moves or gives up the endpoint.
func serve(ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, report *report) {
	if !report.add(resources.LinkSelected, createExposure(ctx, write.claims.exposure, report.summary())) {
		return
	}

	wanted := wantedMove(cfg, seen, chosen, serviceOf(seen, around, chosen.claim))

	waiting := takeTurn(ctx, cfg, seen, around, write.turn, chosen, wanted)
	if waiting.Raced() {
		report.addMove(waiting)

		return
	}

	spec, moving := write.turn.Own()
	proceeds := moving || (wanted.change != "" && waiting.OK())
	// Also while it is held back, or it would let go of the port that it has reserved, and of its cluster IP.
	chosen.moving, chosen.clusterEndpoints = proceeds, spec.From.Announcement.ClusterEndpoints

	switch {
	case chosen.released || (wanted.release && (proceeds || !isInUse(seen))):
		// No peer has heard of the port of one that needs no turn.
		if unexpose(ctx, cfg, seen, write, chosen, report); !moving && !report.result.Stop && len(write.claims.bound())+len(seen.claims) > 0 {
			waiting = dropClaimsAtRest(ctx, seen, write, chosen.drainTime())
		}
	case proceeds && waiting.OK():
		waiting = relocate(ctx, cfg, seen, around, write, chosen, wanted, report)
	default:
		expose(ctx, cfg, seen, around, write, chosen, report)
	}

	if moving && !report.result.Raced() && !report.result.Pending {
		waiting = endTurn(ctx, cfg, seen, around, write, chosen, report.summary(), waiting.Problem).And(step.Result{Err: waiting.Err, Recheck: waiting.Recheck})
	}

	report.addMove(waiting)
}

// relocate gets the new port, then closes the old Service, and only then exposes the machine anew. Without a port, the old endpoint stands.
func relocate(ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, wanted intent, report *report) step.Result {
	target, result := reservePort(ctx, cfg, seen, around, write.claims, chosen, wanted)
	if result.OK() {
		chosen = target
	}

	chosen.mode, chosen.leftBehind = wanted.mode, isObsolete(seen, chosen)

	expose(ctx, cfg, seen, around, write, chosen, report)

	return result
}

// unexpose takes the endpoints out of the patch, which keeps KubeSpan on, and then closes the Service. The claims go at the end of the move.
func unexpose(ctx context.Context, cfg config.Config, seen observed, write writers, chosen selected, report *report) {
	patch, result := stripPatch(ctx, cfg.KubeSpan, seen, write, chosen.announcer(seen, chosen.claim, nil))
	if report.setPatch(patch); !report.add(resources.LinkPatchWritten, result) {
		return
	}

	report.released = true

	if chosen.released || report.add(resources.LinkService, closeService(ctx, seen, write, chosen)) {
		report.status.Service, report.status.Backends = "", nil
	}
}

// expose saves from top to bottom, until a step says that the later ones cannot follow. release removes in reverse.
func expose(ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, report *report) {
	if chosen.leftBehind {
		if !report.add(resources.LinkService, closeService(ctx, seen, write, chosen)) {
			return
		}

		seen.service = nil
	}

	report.status.Pool = chosen.claim.Pool

	locate := locateOwn
	if chosen.claim.Frozen.Type == resources.PoolExternal {
		locate = locateExternal
	}

	claim, svc, located := locate(ctx, cfg, seen, around, write, chosen, report)
	if !located {
		return
	}

	// A missing backend never holds up the patch, which should be in the machine's first config.
	backends, result := checkBackend(ctx, cfg.Backend, seen, around, write.services, claim, svc)
	if report.status.Backends = backends; !report.add(resources.LinkBackend, result) {
		return
	}

	patch, result := announce(ctx, cfg.KubeSpan, seen, around, write, chosen.announcer(seen, claim, svc))
	if report.setPatch(patch); !report.add(resources.LinkPatchWritten, result) {
		return
	}

	// An undone edit leads back to the old port.
	if !chosen.moving {
		report.add(resources.LinkPortClaimed, dropUnboundClaims(ctx, seen, write.claims, write.patches, patch))
	}
}

// locateOwn claims a port, keeps a Service on it, and finds the addresses. It returns the claim with its endpoints, and the Service, or nil.
func locateOwn(
	ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, report *report,
) (allocator.Claim, *corev1.Service, bool) {
	port, result := claimPort(ctx, cfg, seen, around, write.claims, write.services.Unthrottled(), chosen)
	if !report.add(resources.LinkPortClaimed, result) {
		// Two live machines must not announce one port, and the claim says whose it is.
		if port.lost {
			patch, result := withdraw(ctx, cfg.KubeSpan, seen, write.patches, chosen.announcer(seen, port.claim, nil))
			report.setPatch(patch)
			report.add(resources.LinkPatchWritten, result)
		}

		return port.claim, nil, false
	}

	svc, result := keepService(ctx, seen, around, write.services, chosen.withClusterIPs(port.claim), port.service)
	if result.Unused {
		report.status.Service = ""
	}

	if report.setService(svc); !report.add(resources.LinkService, result) {
		return port.claim, nil, false
	}

	claim, result := findAddresses(ctx, seen, around, write.claims, port.claim, svc)

	return claim, svc, report.add(resources.LinkAddress, result)
}

// locateExternal does the same for a Service that somebody else has made, and so claims last. It never writes to that Service.
func locateExternal(
	ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, report *report,
) (allocator.Claim, *corev1.Service, bool) {
	found, result := findExternalService(ctx, seen, around)
	if report.setService(found.labelled); !report.add(resources.LinkService, result) {
		return chosen.claim, nil, false
	}

	endpoints, result := findExternalAddresses(ctx, seen, around, chosen.claim, found)
	report.add(resources.LinkAddress, result)

	claim, result := claimEndpoints(ctx, cfg, seen, around, write.claims, chosen.claim, endpoints)

	return claim, found.usable, report.add(resources.LinkPortClaimed, result)
}
