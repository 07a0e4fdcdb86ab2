// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// intent is where the config takes a machine that follows it.
type intent struct {
	// problem says why it cannot go there.
	problem resources.Condition
	// change is empty if the machine is where it should be.
	change string
	// mode is the one that it is to have, if that matters.
	mode resources.EndpointsMode
	// target is the held claim unless the endpoint moves.
	target  allocator.Claim
	release bool
}

func (i intent) movesEndpoint(held allocator.Claim) bool {
	return len(move.Changes(held, i.target)) > 0
}

// wantedMove compares what the machine holds with what the config says now. The Service, or nil, is the one that leads to it.
func wantedMove(cfg config.Config, seen observed, chosen selected, svc *corev1.Service) intent {
	asked, held := chosen.asked, chosen.claim
	spec, moving := seen.ownMove()
	// A rule by UUID matches only once the machine has joined, which is after it has got a port. And one that waits for a node port has nothing to keep.
	follows := asked.Follow || (!isInUse(seen) && (asked.Own || (held.Port == 0 && seen.patch == nil)))

	switch {
	case moving && !asked.Selected && (spec.Release || !chosen.held), chosen.held && asked.Denied && follows:
		return intent{change: "release", release: true}
	case !chosen.held:
		return intent{target: held}
	}

	wanted := intent{target: held}

	if follows && asked.OK() {
		earlier := xslices.Map(seen.claims, func(claim *resources.AllocatedEndpoint) allocator.Claim { return *claim.TypedSpec() })
		target, err := move.Target(cfg, asked, seen.machine(), held, earlier...)
		wanted = intent{target: target, mode: cfg.KubeSpan.Endpoints, problem: move.Obstacle(seen.provider, held, target)}

		if err != nil {
			wanted.problem = move.Blocked("%v", err)
		}
	}

	if moving {
		wanted = orBack(cfg, seen, chosen, wanted)
	} else if !isInUse(seen) {
		// It would take no turn, and a released machine that hides its addresses withdraws them. It gets an endpoint first.
		wanted.mode = ""
	}

	wanted.change = move.Describe(held, wanted.target, kubespan.NewMode(wanted.mode, chosen.announcer(seen, held, svc)))

	return wanted
}

// orBack turns a move round if its edit is undone, or if it is failing and its rule no longer says to follow.
func orBack(cfg config.Config, seen observed, chosen selected, wanted intent) intent {
	spec, _ := seen.ownMove()
	asked, held, from := chosen.asked, chosen.claim, spec.From
	failing := !spec.Reached || move.WarningOf(seen.status().Warnings).Reason == resources.ReasonMoveStalled

	fits := func(claim allocator.Claim) bool {
		target, err := move.Target(cfg, asked, seen.machine(), claim)

		return asked.OK() && err == nil && len(move.Changes(claim, target)) == 0
	}

	if (fits(from) && (failing || !fits(held))) || (failing && !asked.Follow) {
		if from.Frozen.Type == resources.PoolExternal {
			from.Port = 0
		}

		wanted.target, _ = allocator.Refresh(cfg, from, seen.machine(), asked, seen.exposure)
		wanted.target.Announcement, wanted.problem = held.Announcement, resources.Condition{}
	}

	switch {
	case wanted.mode != "":
	case from.Announcement.Mode == resources.EndpointsStable:
		if cfg.KubeSpan.Endpoints == resources.EndpointsStable {
			wanted.mode = resources.EndpointsStable
		}
	case spec.OwnAddresses:
		wanted.mode = resources.EndpointsAll
	}

	return wanted
}

// isInUse reports whether a peer may have a tunnel through the machine's endpoint. If not, it changes without a turn.
func isInUse(seen observed) bool {
	return len(seen.announced()) > 0
}
