// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Intent is where the config takes an endpoint that follows it.
type Intent struct {
	// Change is empty if the endpoint stays as it is.
	Change string
	// target is the held claim unless the endpoint moves.
	held, target Claim
	pause        time.Duration
	Release      bool
}

// WantedMove compares what a set holds with what the config says now. The set's move may be nil. If it is the endpoint's, an undone edit leads back.
func WantedMove(cfg config.Config, held Claim, stored *resources.Move) Intent {
	rule, _ := allocator.MatchRule(cfg, held.MachineSet)
	target, configured := NewClaim(cfg, held.MachineSet)
	spec, moving := (&move.Turn{Stored: stored}).Own()
	follows, wanted := rule.Running == config.RunningFollow, Intent{held: held, target: held, pause: move.Pause(rule.Pause, 0, false)}

	switch {
	// A rule that merely lacks apiServer may have been put before the one that has it, for the machines' sake.
	case follows && rule.Denies():
		wanted.Change, wanted.Release = "release", true

		return wanted
	case configured && moving && isAt(target, spec.From):
		target.Assigned = spec.From.Assigned
	case !configured || !follows:
		return wanted
	case !needsNewService(held, target):
		target.Assigned = held.Assigned
	}

	target.MachineRequests = held.MachineRequests
	wanted.target, wanted.Change = target, move.Describe(service.AsMachineClaim(held), service.AsMachineClaim(target), "")

	return wanted
}

func isAt(claim Claim, place allocator.Claim) bool {
	return len(move.Changes(place, service.AsMachineClaim(claim))) == 0
}

// judge says what a move waits for.
func (i Intent) judge(spec resources.MoveSpec, obstacle string) step.Result {
	return move.Judge(spec, move.Progress{Obstacle: obstacle, Pause: i.pause}, time.Now())
}

// takeTurn starts the move, turns it to a new target, or ends one that is back. It has a problem while the Service is to stay as it is.
func takeTurn(ctx context.Context, seen observed, turn *move.Turn, wanted Intent) step.Result {
	spec, moving := turn.Own()
	blocked := seen.elsewhere().And(service.Failure(seen.kubeErr)).And(service.Unwritable(seen.provider, seen.service))

	switch {
	case turn.IsEnding(), moving && wanted.Change == "" && isAt(wanted.target, spec.From) && seen.service != nil:
		// The next pass sees the turn free.
		return step.FromOmni(cmp.Or(turn.End(ctx), step.ErrStale))
	case wanted.Change == "":
		return step.Result{}
	case !blocked.OK() && moving:
		return wanted.judge(spec, blocked.Problem.Message)
	case !blocked.OK():
		return step.Result{Problem: move.Blocked("%s", blocked.Problem.Message)}
	case !seen.isBound(), !moving && turn.Stored != nil:
		return step.Result{Problem: resources.ReasonMovePending.Because("%s: it waits for its turn", wanted.Change)}
	case spec.Change == wanted.Change && spec.ArrivedAt.IsZero():
		return step.Result{}
	case !moving:
		spec.From, spec.PeersSeen = service.AsMachineClaim(wanted.held), seen.status().Phase == resources.APIServerServing
	}

	spec.Change, spec.Release, spec.StartedAt, spec.ArrivedAt = wanted.Change, wanted.Release, time.Now().UTC(), time.Time{}

	return step.FromOmni(turn.Save(ctx, spec)).And(wanted.judge(spec, "it begins"))
}

// movingNames returns the names that the certificates keep for the way back, and those that the target adds to them.
func movingNames(before resources.APIServerEndpointSpec, from allocator.Claim, target Claim) (kept, added []string) {
	old := certificateNames(from.Settings.Advertise, xslices.Map(slices.Concat(from.Frozen.Address, from.Assigned), netip.Addr.String))
	kept = xslices.Filter(old, func(name string) bool { return slices.Contains(before.CertificateNames, name) })

	return kept, step.Without(ChooseAddresses(target, nil, service.Network{}).Names, old)
}

// awaitCertificates has a problem until the API servers are ready for the new Service. It goes by the stored status, whose change brings another pass.
func awaitCertificates(seen observed, spec resources.MoveSpec, wanted Intent, added []string) step.Result {
	// Without an address, the old one has no client to spare.
	if seen.service == nil || len(seen.service.Status.LoadBalancer.Ingress) == 0 {
		return step.Result{}
	}

	status, since := seen.status(), spec.StartedAt
	serving := xslices.Filter(status.Backends, func(backend resources.APIServerBackend) bool { return backend.Serving })
	written := step.ContainsAll(status.CertificateNames, added)

	for _, machine := range seen.members {
		if names := patchedNames(seen, machine); len(names) > 0 {
			written = written && step.ContainsAll(names, added)
			since = slices.MaxFunc([]time.Time{since, machine.patch.Metadata().Updated()}, time.Time.Compare)
		}
	}

	switch end := since.Add(wanted.pause); {
	case slices.ContainsFunc(serving, func(backend resources.APIServerBackend) bool { return backend.Probe != resources.ProbeAnswers }):
		return wanted.judge(spec, "its API servers do not answer this process, and so would not get into a new Service")
	case len(added) == 0:
	case written && len(serving) > 0 && !slices.ContainsFunc(serving, func(backend resources.APIServerBackend) bool { return !backend.Certified }):
	case !written || (len(serving) > 0 && status.ManualPatch == ""):
		return wanted.judge(spec, fmt.Sprintf("the old endpoint stands until the certificates have %v", added))
	case time.Now().Before(end):
		return step.Result{Recheck: time.Until(end), Problem: resources.ReasonMoving.Because(
			"%s: the old endpoint stands until %s, for the certificates to get %v", spec.Change, end.UTC().Format(time.RFC3339), added)}
	}

	return step.Result{}
}

// relocate gives the status the new claim, once the old Service is seen to be gone: the copy on a Service would win. Until then it stops.
func relocate(ctx context.Context, seen observed, write writers, wanted Intent, status *resources.APIServerEndpointSpec) step.Result {
	if needsNewService(wanted.held, wanted.target) {
		// A TCP client connects anew by itself, so nothing is drained.
		if seen.service != nil {
			return write.services.Close(ctx, seen.service, 0).Stopping()
		}

		// The wait for the certificates does not count against the new Service.
		spec, _ := write.turn.Own()
		spec.StartedAt = time.Now().UTC()

		if err := write.turn.Save(ctx, spec); err != nil {
			return step.FromOmni(err)
		}

		status.Hosts, status.Endpoints = nil, nil
	}

	status.Claim = wanted.target

	return step.Result{}
}

// endTurn notes when the endpoint has arrived, and ends the move after the pause. Until then it has a problem.
func endTurn(ctx context.Context, turn *move.Turn, wanted Intent, problems []resources.Condition) step.Result {
	spec, _ := turn.Own()

	// API servers are waited for only if some were served before.
	obstacle := cmp.Or(xslices.Filter(problems, func(problem resources.Condition) bool {
		return spec.PeersSeen || (problem.Reason != resources.ReasonNoAPIServer && problem.Reason != resources.ReasonAPIServersUnreachable)
	})...).Message

	switch now := time.Now().UTC(); {
	case obstacle != "" && !spec.ArrivedAt.IsZero():
		spec.StartedAt, spec.ArrivedAt = now, time.Time{}
	case obstacle == "" && spec.ArrivedAt.IsZero():
		spec.ArrivedAt = now
	}

	if result := wanted.judge(spec, obstacle); !result.OK() {
		return result.And(step.FromOmni(turn.Save(ctx, spec)))
	}

	return step.FromOmni(turn.End(ctx))
}
