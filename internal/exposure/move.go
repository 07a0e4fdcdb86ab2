// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// drainTime is ample for the EndpointSlice controller and kube-proxy to act on a closed Service.
const drainTime = 10 * time.Second

// intent is where the config takes a machine that follows it.
type intent struct {
	// problem says why it cannot go there.
	problem resources.Condition
	// change is empty if the machine is where it should be.
	change string
	// target is the held claim unless the endpoint moves.
	target allocator.Claim
	// follows means that the machine takes the mode that the config names.
	follows, release bool
}

func (i intent) movesEndpoint(held allocator.Claim) bool {
	return len(move.Changes(held, i.target)) > 0
}

// wantedMove compares what the machine holds with what the config says now. One that is moving also goes back if the edit is undone.
func wantedMove(cfg config.Config, seen observed, chosen selected) intent {
	asked, held, machine := chosen.asked, chosen.claim, seen.machine()
	spec, moving := seen.ownMove()
	// A rule by UUID matches only once the machine has joined, which is after it has got a port.
	wanted := intent{target: held, follows: asked.Follow || (asked.Own && !isInUse(seen))}

	switch {
	case moving && !asked.Selected && (spec.Release || !chosen.held), chosen.held && asked.Denied && wanted.follows:
		return intent{change: "release", release: true}
	case !chosen.held || !asked.OK() || (!wanted.follows && !moving):
		return intent{target: held}
	}

	earlier := xslices.Map(seen.claims, func(claim *resources.AllocatedEndpoint) allocator.Claim { return *claim.TypedSpec() })

	target, err := move.Target(cfg, asked, machine, held, earlier...)
	if wanted.follows {
		wanted.target = target
	}

	if err != nil {
		wanted.problem = move.Blocked("%v", err)
	}

	if back, err := move.Target(cfg, asked, machine, spec.From); moving && err == nil && len(move.Changes(spec.From, back)) == 0 {
		if spec.ArrivedAt.IsZero() || len(move.Changes(held, target)) > 0 {
			wanted.target, wanted.target.Announcement = back, held.Announcement
		}

		wanted.follows = wanted.follows || cfg.KubeSpan.Endpoints == spec.From.Announcement.Mode
	}

	changes := move.Changes(held, wanted.target)

	if mode := kubespan.NewMode(cfg.KubeSpan, chosen.announcer(seen, held, seen.service)); mode != "" && wanted.follows {
		changes = append(changes, "kubespan.endpoints to "+string(mode))
	}

	wanted.change = strings.Join(changes, ", ")

	return wanted
}

// isInUse reports whether a peer may have a tunnel through the machine's endpoint.
func isInUse(seen observed) bool {
	return seen.ownsPatch() || len(seen.announced()) > 0
}

// takeTurn starts the machine's move, or starts it over for a new target. It has a problem while the endpoint is to stay as it is.
func takeTurn(ctx context.Context, cfg config.Config, seen observed, around view, turn *move.Turn, chosen selected, wanted intent) step.Result {
	if turn.IsEnding() {
		if err := turn.End(ctx); err != nil {
			return step.FromOmni(err)
		}
	}

	spec, moving := turn.Own()
	now := time.Now().UTC()

	var result step.Result

	switch {
	case !moving && wanted.change == "":
		return result
	case !moving && turn.Stored != nil:
		return step.Result{Problem: resources.ReasonMovePending.Because("%s: it waits for its turn", wanted.change)}
	case wanted.change != "":
		result = checkTarget(ctx, cfg, seen, around, chosen, wanted)
	}

	switch {
	case !moving && !result.OK():
		return result
	case !moving:
		if spec, result = start(ctx, cfg, seen, around, chosen, wanted, now); !result.OK() {
			return result
		}
	case spec.Release && !wanted.release:
		spec.Change, spec.StartedAt, spec.ArrivedAt = "back from a release", now, time.Time{}
	case result.OK() && wanted.change != "" && spec.Release == wanted.release && (wanted.release || spec.ArrivedAt.IsZero()):
		// It is on its way. The time that it has had counts on.
	case result.OK() && wanted.change != "":
		spec.Change, spec.StartedAt, spec.ArrivedAt = wanted.change, now, time.Time{}
	}

	spec.Release, spec.OwnAddresses = wanted.release, spec.OwnAddresses || !seen.patchContent().HideLocalEndpoints

	return step.FromOmni(turn.Save(ctx, spec)).And(result)
}

// checkTarget finds what would make a move fail after the old endpoint has been closed.
func checkTarget(ctx context.Context, cfg config.Config, seen observed, around view, chosen selected, wanted intent) step.Result {
	held, target := chosen.claim, wanted.target
	result := step.Result{Problem: cmp.Or(wanted.problem, move.Obstacle(seen.provider, held, target))}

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

	if result.Stop = false; !result.OK() || result.Pending {
		result.Problem = cmp.Or(move.BlockedBy(result.Problem), move.Blocked("a first answer is on its way"))
	}

	return result
}

// start returns a new move, unless the set cannot spare the machine now or its new patch would not reach it.
func start(ctx context.Context, cfg config.Config, seen observed, around view, chosen selected, wanted intent, now time.Time) (resources.MoveSpec, step.Result) {
	spec := resources.MoveSpec{Change: wanted.change, From: chosen.claim, StartedAt: now, InUse: isInUse(seen)}
	spec.From.Announcement.ClusterEndpoints = service.ClusterEndpoints(seen.service)

	if !spec.InUse {
		return spec, step.Result{}
	}

	others := around.siblings(seen.moveID())
	backend, _ := seen.status().Link(resources.LinkBackend)
	safeAt := others.withdrawal.Add(move.Pause(chosen.asked.Pause, 0, cfg.KubeSpan.KeepsRetired()))

	switch {
	case others.down != "" && backend.State != resources.LinkBroken:
		return spec, step.Result{Problem: move.Blocked("%s of its set is down, and two would be out of reach", others.down)}
	case now.Before(safeAt):
		return spec, step.Result{Recheck: safeAt.Sub(now), Problem: resources.ReasonMovePending.Because(
			"%s: it waits until %s, as another machine of its set has withdrawn an endpoint", wanted.change, safeAt.Format(time.RFC3339))}
	case !others.any && !wanted.release:
		spec.Change += " (as it is its set's only machine, workers reach none for minutes)"
	}

	guest := around.guest(ctx, seen.machine().MachineID)
	if guest.Unconfigurable != "" {
		return spec, step.Result{Problem: move.Blocked("%s", guest.Unconfigurable), Recheck: step.RecheckInterval}
	}

	spec.PeersSeen, spec.PeersDown = guest.Baseline()

	return spec, step.Result{}
}

// reservePort returns the machine under its target, with a claim on the new port unless somebody else picks that.
func reservePort(ctx context.Context, cfg config.Config, seen observed, around view, claims *claims, chosen selected, wanted intent) (selected, step.Result) {
	var result step.Result

	if !wanted.movesEndpoint(chosen.claim) {
		return chosen, result
	}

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

	if spec, _ := write.turn.Own(); !spec.InUse {
		return write.services.Close(ctx, seen.service, 0)
	}

	return write.services.Close(ctx, seen.service, min(drainTime, move.Pause(chosen.asked.Pause, 0, false)))
}

// endTurn notes when the machine has arrived, and ends the move once its peers are back or the pause is over. Until then it has a problem.
func endTurn(
	ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected, held resources.Condition, report report,
) step.Result {
	spec, _ := write.turn.Own()
	status, now := report.summary(), time.Now().UTC()
	hides := write.claims.hides()

	progress := move.Progress{Obstacle: cmp.Or(held.Message, obstacleIn(status, spec.Release))}
	progress.Withdraws = cfg.KubeSpan.KeepsRetired() && (spec.Release || (spec.OwnAddresses && hides))
	progress.Pause = move.Pause(chosen.asked.Pause, len(seen.announced()), progress.Withdraws)

	switch {
	case progress.Obstacle != "":
		if !spec.ArrivedAt.IsZero() {
			spec.StartedAt, spec.ArrivedAt = now, time.Time{}
		}
	case spec.ArrivedAt.IsZero(), !slices.Equal(status.Endpoints, seen.status().Endpoints):
		spec.ArrivedAt = now

		fallthrough
	default:
		progress.Guest = around.guest(ctx, seen.machine().MachineID)
	}

	if result := move.Judge(spec, progress, now); !result.OK() && (spec.InUse || report.result.Stop || held.Reason != "") {
		return result.And(step.FromOmni(write.turn.Save(ctx, spec)))
	}

	if spec.Release {
		if result := dropClaims(ctx, seen, write); result.Stop {
			return result
		}
	}

	return step.FromOmni(write.turn.End(ctx))
}

// obstacleIn returns the cause of the first link that does not hold.
func obstacleIn(status resources.KubeSpanExposureSpec, release bool) string {
	for _, link := range status.Links {
		if link.State == resources.LinkBroken {
			return link.Condition.Message
		}
	}

	if len(status.Endpoints) == 0 && !release {
		return "it has no endpoint yet"
	}

	return ""
}

// dropClaims frees a released machine's ports, once a write has shown that its patch is as it was read.
func dropClaims(ctx context.Context, seen observed, write writers) step.Result {
	err := write.patches.Prove(ctx, seen.provider.PatchID(seen.id), seen.patch)

	for _, claim := range write.claims.stored {
		if err == nil {
			err = write.claims.release(ctx, claim)
		}
	}

	if err == nil {
		err = write.claims.bind(ctx, "")
	}

	return step.FromOmni(err)
}
