// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// release removes all that a machine had, in reverse: the port is free only once nothing announces it or listens on it.
func release(ctx context.Context, seen observed, write writers) step.Result {
	exposure := write.claims.exposure

	// This write fails the next one of any instance that still takes the machine for live.
	if seen.status().Phase != resources.PhaseReleasing {
		var waiting step.Result

		if seen.ownsPatch() {
			waiting.Problem = patchrequest.Terminating(seen.patch.Metadata().ID())
		}

		if result := reportReleasing(ctx, exposure, resources.LinkPatchWritten, waiting); result.Stop {
			return result
		}
	}

	if result := removePatch(ctx, seen, write.patches); result.Stop {
		return reportReleasing(ctx, exposure, resources.LinkPatchWritten, result)
	}

	if result := removeService(ctx, seen, write.services); !result.OK() {
		return reportReleasing(ctx, exposure, resources.LinkService, result).Stopping()
	}

	for _, claim := range seen.claims {
		if err := write.claims.release(ctx, claim); err != nil {
			return step.FromOmni(err)
		}
	}

	return step.FromOmni(exposure.Destroy(ctx))
}

// removePatch stops unless a write has shown that no patch request of ours is left.
func removePatch(ctx context.Context, seen observed, patches patchrequest.Remover) step.Result {
	if seen.ownsPatch() {
		return patches.Remove(ctx, seen.patch)
	}

	return step.FromOmni(patches.Prove(ctx, seen.provider.PatchID(seen.id), seen.patch))
}

// removeService has a problem while the Service is still there.
func removeService(ctx context.Context, seen observed, services service.Remover) step.Result {
	name := resources.ServiceName(seen.id)
	withService := slices.IndexFunc(seen.claims, func(claim *resources.AllocatedEndpoint) bool {
		return allocator.HasService(claim.TypedSpec().Frozen.Type)
	})

	if withService < 0 {
		// A machine whose claims have no Service does not wait for Kubernetes. One without a claim may have a node port's.
		if seen.kubeErr != nil && (seen.namespace == "" || len(seen.claims) > 0) {
			return step.Result{}
		}

		return services.Remove(ctx, name)
	}

	if elsewhere := seen.elsewhere(); !elsewhere.OK() {
		return elsewhere
	}

	if len(seen.claims[withService].TypedSpec().Settings.Selector) == 0 {
		if result := services.RemoveSlices(ctx, name); !result.OK() {
			return result
		}
	}

	return services.Remove(ctx, name)
}

// reportReleasing says which link, if any, the release waits for.
func reportReleasing(ctx context.Context, exposure *exposureWriter, link resources.LinkName, waiting step.Result) step.Result {
	if exposure.Stored == nil || waiting.Raced() {
		return waiting
	}

	status := exposure.Spec()
	status.Phase, status.Reason, status.Links, status.Warnings = resources.PhaseReleasing, waiting.Problem.Reason, nil, nil

	if !waiting.OK() {
		status.Links = []resources.Link{{Name: link, State: resources.LinkBroken, Condition: waiting.Problem}}
	}

	return waiting.And(step.FromOmni(exposure.Save(ctx, status, status.MachineSet, status.Pool)))
}
