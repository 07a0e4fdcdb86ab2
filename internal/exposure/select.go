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
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// selected is the decision on whether a machine is exposed, and under which claim.
type selected struct {
	allocator.Selection

	// asked is the selection that the config makes, whatever the machine holds.
	asked    allocator.Selection
	claim    allocator.Claim
	setup    kubespan.Setup
	machine  kubespan.Machine
	guest    kubespan.Guest
	warnings []resources.Condition
	// clusterEndpoints are those that the machine's Service had before a move.
	clusterEndpoints []netip.AddrPort
	// held means that the claim is one that it has, and rebinds that it replaces the bound one.
	held, rebinds bool
	// leftBehind means that its Service was made for a claim that it moves or has moved away from.
	leftBehind bool
	// released means that it has given up its endpoint, and lives on.
	released bool
	// moving and mode are kubespan.Announcer's Moving and MovesTo.
	moving bool
	mode   resources.EndpointsMode
}

// selectMachine applies the config to a machine. One that has an endpoint keeps it, whatever the config says now.
func selectMachine(cfg config.Config, seen observed) selected {
	machine := seen.machine()
	chosen := selected{Selection: allocator.Select(cfg, machine), setup: kubespan.RecordedSetup(seen.status())}
	chosen.asked = chosen.Selection
	_, moving := seen.ownMove()

	if held, ok := heldClaim(seen); ok {
		served, known := servedClaim(seen)

		switch differs := len(move.Changes(served, held)) > 0; {
		case !known || seen.kubeErr != nil:
		case differs && served.Generation < held.Generation: // a slow instance or a backup has brought the old Service back
			chosen.leftBehind = true
		case served.Port == 0:
		case !differs:
			held.Generation = max(held.Generation, served.Generation)
		case !moving: // Omni's claim is from before a move, as after a restore, and peers use the Service's
			served.Announcement = held.Announcement
			held, chosen.rebinds = served, true
		}

		held.Announcement = heldAnnouncement(seen, held.Announcement)

		if seen.kubeErr == nil && !moving {
			held = service.CorrectAddress(cfg, held, seen.service)
		}

		chosen.claim, chosen.warnings = allocator.Refresh(cfg, held, machine, chosen.Selection, seen.exposure)
		chosen.Selected, chosen.Problem, chosen.held = true, resources.Condition{}, true

		return chosen
	}

	if !chosen.Selected && (moving || isStripped(seen, chosen.Denied)) {
		chosen.Selected, chosen.released = true, true

		return chosen
	}

	// The chain starts when the provider has taken the request up.
	chosen.Selected = chosen.Selected && (seen.exposure != nil || seen.requestStatus != nil)
	chosen.claim.Pool = chosen.Pool

	if chosen.OK() {
		var err error

		if chosen.claim, err = allocator.NewClaim(cfg, chosen.Pool, machine); err != nil {
			chosen.Problem = resources.ReasonInvalidBackend.Because("%v", err)
		}
	}

	// A machine that runs may have had a claim before, which a backup can bring back.
	if !isUnconfigured(seen) {
		chosen.claim.Generation = time.Now().Unix()
	}

	return chosen
}

// heldClaim returns the claim that the machine already has. Where Omni has lost it, the patch request and the Service each have a copy.
func heldClaim(seen observed) (allocator.Claim, bool) {
	bound := seen.status().Claims

	for _, id := range bound {
		if claim := findClaim(seen.claims, id); claim != nil {
			return *claim.TypedSpec(), true
		}
	}

	var copies []map[string]string

	if seen.ownsPatch() {
		copies = append(copies, seen.patch.Metadata().Annotations().Raw())
	}

	if service.IsOurs(seen.provider, seen.service) {
		copies = append(copies, seen.service.Annotations)
	}

	for _, annotations := range copies {
		if claim, ok := allocator.DecodeClaim(annotations); ok && claim.MachineRequest == seen.id {
			if stored := findClaim(seen.claims, resources.ClaimID(claim.Port)); stored != nil {
				return *stored.TypedSpec(), true
			}

			claim.Endpoints = seen.outside()

			return claim, true
		}
	}

	// A crash came between creating this claim and binding it.
	if len(bound) == 0 && len(seen.claims) > 0 {
		return *seen.claims[0].TypedSpec(), true
	}

	return allocator.Claim{}, false
}

// heldAnnouncement puts the patch request's word before the claim's, to which another instance may have written an older one.
func heldAnnouncement(seen observed, claimed resources.Announcement) resources.Announcement {
	if !seen.ownsPatch() {
		return claimed
	}

	copied, recorded := seen.patchClaim()
	going := seen.patch.Metadata().Phase() != resource.PhaseRunning

	switch {
	case recorded && !going: // even if it has no choice, as when an earlier release has rewritten it
		return copied.Announcement
	case claimed.Mode == resources.EndpointsStable && (going || isStripped(seen, false)):
		// The machine announces its own addresses now, and hiding them again would withdraw them.
		claimed.Mode = resources.EndpointsAll
	}

	return claimed
}

// isStripped reports what a release leaves of a machine that holds no claim: a patch without endpoints, or a binding whose claim is lost.
func isStripped(seen observed, denied bool) bool {
	if seen.ownsPatch() {
		return len(seen.patchContent().Endpoints) == 0
	}

	return denied && len(seen.status().Claims) > 0
}

// servedClaim returns the copy of the claim on the machine's Service.
func servedClaim(seen observed) (allocator.Claim, bool) {
	if !service.IsOurs(seen.provider, seen.service) {
		return allocator.Claim{}, false
	}

	return service.ClaimOf(seen.service)
}

// withClusterIPs returns a claim whose new Service asks for the cluster IPs of the one before the move, announced or not.
func (s selected) withClusterIPs(claim allocator.Claim) allocator.Claim {
	if len(claim.Announcement.ClusterEndpoints) == 0 {
		claim.Announcement.ClusterEndpoints = s.clusterEndpoints
	}

	return claim
}

// withSetup adds in which form, and by which patch, KubeSpan is turned on.
func (s selected) withSetup(chooser kubespan.Chooser, seen observed, ofSet kubespan.Setup) selected {
	s.machine = kubespan.Machine{
		Machine:   seen.machine(),
		Recorded:  kubespan.RecordedSetup(seen.status()),
		Warnings:  seen.status().Warnings,
		Patch:     seen.patchContent(),
		HasPatch:  seen.ownsPatch(),
		Announced: len(seen.status().Endpoints) > 0,
		SetSetup:  ofSet,
	}

	setup, warnings := chooser.Choose(s.machine)
	s.setup, s.guest, s.warnings = setup, chooser.Guest(s.machine), slices.Concat(s.warnings, warnings)

	return s
}

// announcer returns the machine with the claim and the Service, or nil, that the chain has got it.
func (s selected) announcer(seen observed, claim allocator.Claim, svc *corev1.Service) kubespan.Announcer {
	machine := kubespan.Announcer{Machine: s.machine, Setup: s.setup, Guest: s.guest, Claim: claim, Unconfigured: isUnconfigured(seen)}
	machine.Moving, machine.MovesTo = s.moving, s.mode

	if claim.Frozen.Type == resources.PoolStatic {
		machine.Claim.Announcement.ClusterEndpoints = nil
	}

	// Another instance may have seen a newer Service than our cache has.
	if seen.kubeErr == nil || len(claim.Announcement.ClusterEndpoints) == 0 {
		machine.ClusterEndpoints = service.ClusterEndpoints(svc)
	}

	return machine
}

// createExposure comes first, so that all that follows can be found and removed through it.
func createExposure(ctx context.Context, exposure *exposureWriter, status resources.KubeSpanExposureSpec) step.Result {
	if exposure.Stored != nil {
		return step.Result{}
	}

	return step.FromOmni(exposure.Save(ctx, status, status.MachineSet, status.Pool))
}
