// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// takeTurn starts the machine's move, or starts it over for a new target. It has a problem while the endpoint is to stay as it is.
func takeTurn(ctx context.Context, cfg config.Config, seen observed, around view, turn *move.Turn, chosen selected, wanted intent) step.Result {
	// A release that has let go of the claims is over, though it be undone now.
	if spec, _ := turn.Own(); turn.IsEnding() || (spec.Release && !wanted.release && !chosen.held) {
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
	case !moving && turn.Stored != nil && isInUse(seen):
		return step.Result{Problem: resources.ReasonMovePending.Because("%s: it waits for its turn", wanted.change)}
	case wanted.change != "":
		result = checkTarget(ctx, cfg, seen, around, chosen, wanted)
	}

	switch {
	case !moving && (!result.OK() || !isInUse(seen)):
		return result
	case !moving:
		if spec, result = start(ctx, cfg, seen, around, chosen, wanted, now); !result.OK() {
			return result
		}
	case spec.Release != wanted.release, result.OK() && wanted.change != "" && !wanted.release && (spec.Change != wanted.change || !spec.ArrivedAt.IsZero()):
		spec.Change, spec.StartedAt, spec.ArrivedAt, spec.Reached = cmp.Or(wanted.change, undone), now, time.Time{}, false
	}

	// The next Service asks for them. At the start the machine may have been without one.
	if old := &spec.From.Announcement; len(old.ClusterEndpoints) == 0 {
		old.ClusterEndpoints = service.ClusterEndpoints(seen.service)
	}

	spec.Release, spec.OwnAddresses = wanted.release, spec.OwnAddresses || !seen.patchContent().HideLocalEndpoints

	return step.FromOmni(turn.Save(ctx, spec)).And(result)
}

const undone = "back to where it was"

// start returns a new move, unless the set cannot spare the machine now or its new patch would not reach it.
func start(
	ctx context.Context, cfg config.Config, seen observed, around view, chosen selected, wanted intent, now time.Time,
) (resources.MoveSpec, step.Result) {
	spec := resources.MoveSpec{Change: wanted.change, From: chosen.claim, StartedAt: now}

	others := around.siblings(seen.moveID())
	safeAt := others.withdrawal.Add(move.Pause(chosen.asked.Pause, 0, cfg.KubeSpan.KeepsRetired()))

	switch {
	case others.down != "" && !IsDown(seen.status()):
		return spec, step.Result{Problem: move.Blocked("%s of its set is down, and two would be out of reach", others.down)}
	case now.Before(safeAt):
		return spec, step.Result{Recheck: safeAt.Sub(now), Problem: resources.ReasonMovePending.Because(
			"%s: it waits until %s, as another machine of its set has withdrawn an endpoint", wanted.change, safeAt.Format(time.RFC3339))}
	}

	guest := around.guest(ctx, seen.machine().MachineID)
	if guest.Unconfigurable != "" {
		return spec, step.Result{Problem: move.Blocked("%s", guest.Unconfigurable), Recheck: step.RecheckInterval}
	}

	spec.PeersSeen, spec.PeersDown = guest.Baseline()

	return spec, step.Result{}
}

// worksAnyway are the reasons that break a link while the endpoint stands as it was.
var worksAnyway = []resources.Reason{
	resources.ReasonAddressMismatch, resources.ReasonAddressOutOfRange, resources.ReasonHostNotResolved, resources.ReasonKubernetesUnavailable,
}

// IsDown reports a machine that peers look for at an endpoint which may not lead to it.
func IsDown(status resources.KubeSpanExposureSpec) bool {
	return len(status.Endpoints)+len(status.Retired) > 0 && slices.ContainsFunc(status.Links, func(link resources.Link) bool {
		return link.State == resources.LinkBroken && !slices.Contains(worksAnyway, link.Condition.Reason)
	})
}

// endTurn notes when the machine has arrived, and ends the move once its peers are back or the pause is over. Until then it has a problem.
// It takes the status that the pass has come to, and what has held the machine back.
func endTurn(
	ctx context.Context, cfg config.Config, seen observed, around view, write writers, chosen selected,
	status resources.KubeSpanExposureSpec, held resources.Condition,
) step.Result {
	spec, _ := write.turn.Own()
	claim, now := write.claims.current(), time.Now().UTC()
	hides := claim.Announcement.Mode == resources.EndpointsStable

	progress := move.Progress{Obstacle: cmp.Or(held.Message, firstBroken(status).Message)}
	progress.Withdraws = cfg.KubeSpan.KeepsRetired() && (spec.Release || (spec.OwnAddresses && hides))
	progress.Pause = move.Pause(chosen.asked.Pause, len(seen.announced()), progress.Withdraws)

	if len(status.Endpoints) == 0 && !spec.Release {
		progress.Obstacle = cmp.Or(progress.Obstacle, "it has no endpoint yet")
	}

	switch {
	case progress.Obstacle != "" && !spec.ArrivedAt.IsZero():
		spec.StartedAt, spec.ArrivedAt = now, time.Time{}
	case progress.Obstacle == "" && (spec.ArrivedAt.IsZero() || !slices.Equal(status.Endpoints, seen.status().Endpoints)):
		spec = arrived(spec, claim, now)
	}

	if progress.Obstacle == "" {
		progress.Guest = around.guest(ctx, seen.machine().MachineID)
	}

	if result := move.Judge(spec, progress, now); !result.OK() {
		if !spec.Release && !around.siblings(seen.moveID()).any {
			result.Problem.Message += "; it is its set's only machine, so expect an outage"
		}

		return result.And(step.FromOmni(write.turn.Save(ctx, spec)))
	}

	if spec.Release {
		if result := dropClaims(ctx, seen, write); result.Stop {
			return result
		}
	}

	return step.FromOmni(write.turn.End(ctx))
}

// arrived says what has changed in the end, which an undone edit or a chosen port makes another thing than was meant.
func arrived(spec resources.MoveSpec, claim resources.AllocatedEndpointSpec, now time.Time) resources.MoveSpec {
	newMode := claim.Announcement.Mode
	if newMode == spec.From.Announcement.Mode {
		newMode = ""
	}

	if spec.ArrivedAt, spec.Reached = now, true; !spec.Release {
		spec.Change = cmp.Or(move.Describe(spec.From, claim, newMode), undone)
	}

	return spec
}
