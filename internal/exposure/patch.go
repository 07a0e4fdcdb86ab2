// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Omni makes a machine's first config soon after it has joined. A patch that comes later may find its own addresses announced.
const (
	justJoined = 15 * time.Second
	// justRequested tells a machine that joined unseen from an old one whose status has been written again.
	justRequested = 10 * time.Minute
)

// announcement is a machine's patch request as it now is.
type announcement struct {
	// request is nil if there is none.
	request *infra.ConfigPatchRequest
	// endpoints are the current outside ones.
	endpoints, retired []netip.AddrPort
	warnings           []resources.Condition
}

// announce has the patch request announce the claim's endpoints, the cluster endpoints that go with them, and the retired ones.
func announce(
	ctx context.Context, cfg config.KubeSpan, seen observed, around view, write writers, machine kubespan.Announcer,
) (announcement, step.Result) {
	hadChoice := machine.Claim.Announcement.Mode != ""
	held := &machine.Claim.Announcement

	unconfirmed := step.Without(slices.Concat(seen.announced(), held.ClusterEndpoints), slices.Concat(machine.Claim.Endpoints, machine.ClusterEndpoints))
	taken, err := othersClusterEndpoints(ctx, around, unconfirmed)

	// Without a Service the last cluster endpoints stand, unless they now lead to another machine.
	if len(machine.ClusterEndpoints) == 0 {
		held.ClusterEndpoints = step.Without(held.ClusterEndpoints, taken)
	}

	machine.Claim.Announcement = kubespan.ChooseAnnouncement(cfg, machine)
	current := slices.Concat(machine.Claim.Endpoints, machine.Claim.Announcement.ClusterEndpoints)

	retired, result := retire(ctx, cfg, seen, around, write.claims.exposure, machine.Claim, step.Without(seen.announced(), slices.Concat(current, taken)))
	if result = result.And(step.Result{Err: err}); result.Stop {
		return unchanged(seen, seen.patch), result
	}

	patch, written := keepPatch(ctx, cfg, seen, write.patches, machine, inStoredOrder(slices.Concat(current, retired), machine.Patch.Endpoints))
	if written.Stop || (patch.request == nil && !hadChoice) {
		return patch, written.And(result)
	}

	patch.retired = retired

	// The patch request's copy came first, as no choice counts before the machine has it.
	return patch, written.And(result).And(step.FromOmni(write.claims.saveAnnouncement(ctx, machine.Claim.Announcement)))
}

// withdraw takes a lost port out of the patch. Nothing restores the machine's Service now, so it announces its own addresses.
func withdraw(ctx context.Context, cfg config.KubeSpan, seen observed, patches patchrequest.Writer, machine kubespan.Announcer) (announcement, step.Result) {
	chosen := &machine.Claim.Announcement
	if chosen.Mode == resources.EndpointsStable {
		chosen.Mode, chosen.Obstacle = resources.EndpointsAll, resources.ObstacleNoPath
	}

	return keepPatch(ctx, cfg, seen, patches, machine, chosen.ClusterEndpoints)
}

// stripPatch leaves what the machine needs without an endpoint: KubeSpan on, and its own addresses announced. No claim is restored from it.
func stripPatch(ctx context.Context, cfg config.KubeSpan, seen observed, write writers, machine kubespan.Announcer) (announcement, step.Result) {
	all := resources.Announcement{Mode: resources.EndpointsAll}

	// First, or an undone release would hide the addresses again.
	if err := write.claims.saveAnnouncement(ctx, all); err != nil {
		return unchanged(seen, seen.patch), step.FromOmni(err)
	}

	machine.Claim = allocator.Claim{Announcement: all}

	return keepPatch(ctx, cfg, seen, write.patches, machine, nil)
}

// keepPatch creates no patch request without an endpoint. One that has lost its last goes on enabling KubeSpan.
func keepPatch(
	ctx context.Context, cfg config.KubeSpan, seen observed, patches patchrequest.Writer, machine kubespan.Announcer, endpoints []netip.AddrPort,
) (announcement, step.Result) {
	content, version, warnings := kubespan.MachinePatch(cfg, machine, endpoints)

	request, result := patches.Keep(ctx, seen.patch, patchrequest.Desired{
		ID:             seen.provider.PatchID(seen.id),
		MachineRequest: seen.id,
		Labels:         map[string]string{resources.LabelMachineRequest: seen.id},
		Annotations:    map[string]string{resources.AnnotationClaim: allocator.EncodeClaim(machine.Claim)},
		Content:        content,
		Talos:          version,
		// Omni fails on a patch request until it knows the machine.
		OnlyUpdate: len(endpoints) == 0 || machine.MachineID == "" || seen.requestStatus.Metadata().Phase() != resource.PhaseRunning,
	})

	patch := announcement{request: request}

	switch {
	case result.Stop:
		patch = unchanged(seen, request)
	case len(machine.Claim.Endpoints) == 0:
		result.Skipped = true
	case request == nil:
		result.Problem = resources.ReasonWaitingForMachine.Because("the machine has not joined Omni yet")
	default:
		patch.endpoints = machine.Claim.Endpoints
	}

	patch.warnings = warnings

	return patch, result
}

func unchanged(seen observed, request *infra.ConfigPatchRequest) announcement {
	return announcement{request: request, endpoints: seen.status().Endpoints, retired: seen.status().Retired}
}

// inStoredOrder spares the machine a new config for a change of order alone, which peers ignore.
func inStoredOrder(endpoints, stored []netip.AddrPort) []netip.AddrPort {
	endpoints = xslices.Deduplicate(endpoints, func(endpoint netip.AddrPort) netip.AddrPort { return endpoint })

	if len(endpoints) == len(stored) && step.ContainsAll(stored, endpoints) {
		return stored
	}

	return endpoints
}

// isUnconfigured reports whether a patch can still be in the machine's first config.
func isUnconfigured(seen observed) bool {
	if seen.machine().MachineID == "" {
		return true
	}

	md, seenUnjoined := seen.requestStatus.Metadata(), seen.exposure != nil && seen.status().MachineID == ""

	return time.Since(md.Updated()) < justJoined && (seenUnjoined || time.Since(md.Created()) < justRequested)
}
