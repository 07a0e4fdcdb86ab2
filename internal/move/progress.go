// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// defaultPause is what a peer needs: it takes a silent endpoint for up for 275 s, and then tries the others in turn.
	defaultPause = 6 * time.Minute
	// Each further endpoint costs it one more try.
	endpointsInDefaultPause, tryLength = 3, 30 * time.Second
	// withdrawalPause outlasts the outage that follows a withdrawn endpoint, which starts within half an hour and lasts up to a quarter.
	withdrawalPause = 50 * time.Minute
	// A rule's pause that is shorter than this says that outages may meet.
	waivingPause = time.Minute
)

// Pause returns the wait after a machine that announces so many endpoints has moved. The rule's counts if it has one.
func Pause(ofRule time.Duration, endpoints int, withdraws bool) time.Duration {
	// One that was meant for moves would have the whole set drop out together: endpoints that are withdrawn within a quarter of an hour expire at once.
	if withdraws && (ofRule == 0 || ofRule >= waivingPause) {
		return max(ofRule, withdrawalPause)
	}

	return cmp.Or(ofRule, defaultPause+time.Duration(max(endpoints-endpointsInDefaultPause, 0))*tryLength)
}

// Progress is how far a move has come.
type Progress struct {
	// Obstacle says why the new endpoint does not work yet. It is empty once the move has arrived.
	Obstacle string
	Guest    Guest
	Pause    time.Duration
	// Withdraws means that an outage is yet to come, so that peers which are up prove nothing.
	Withdraws bool
}

// Judge says what a move waits for, and when to look again. The result is OK once it is over.
func Judge(spec resources.MoveSpec, progress Progress, now time.Time) step.Result {
	since := cmp.Or(spec.ArrivedAt, spec.StartedAt)
	byPeers := spec.PeersSeen && progress.Guest.Visible && !spec.Release

	obstacle := cmp.Or(progress.Obstacle, progress.Guest.Unconfigurable)
	if byPeers {
		obstacle = cmp.Or(obstacle, awaitedPeers(spec, progress.Guest))
	}

	if obstacle != "" {
		// No watch covers a machine's peers.
		result := step.Result{Problem: resources.ReasonMoving.Because("%s: %s", spec.Change, obstacle), Recheck: min(progress.Pause, step.RecheckInterval)}

		if now.Sub(since) > 2*min(progress.Pause, defaultPause) {
			result.Problem, result.Recheck = resources.ReasonMoveStalled.Because("%s", result.Problem.Message), step.RecheckInterval
		}

		return result
	}

	if end := since.Add(progress.Pause); now.Before(end) && (!byPeers || progress.Withdraws) {
		return step.Result{
			Problem: resources.ReasonMoving.Because("%s: done, and the set pauses until %s", spec.Change, end.UTC().Format(time.RFC3339)), Recheck: end.Sub(now),
		}
	}

	return step.Result{}
}

// awaitedPeers goes by handshakes, as a peer counts as up for minutes after its last one.
func awaitedPeers(spec resources.MoveSpec, guest Guest) string {
	if guest.Err != nil {
		return "the machine does not answer through Omni, so its peers cannot be seen"
	}

	var (
		awaited []string
		anyBack bool
	)

	for _, peer := range guest.Peers {
		if peer.Up && peer.LastHandshake.After(spec.ArrivedAt) {
			anyBack = true
		} else if !slices.Contains(spec.PeersDown, peer.Key) {
			awaited = append(awaited, peer.Name)
		}
	}

	switch {
	case len(awaited) > 0:
		return fmt.Sprintf("not all of its peers are back, among them %q", slices.Min(awaited))
	case !anyBack:
		return "none of its peers is back"
	default:
		return ""
	}
}

// WarningOf returns the one among a status's warnings that is about a move, if there is one.
func WarningOf(warnings []resources.Condition) resources.Condition {
	for _, warning := range warnings {
		switch warning.Reason { //nolint:exhaustive // the others are about other things
		case resources.ReasonMovePending, resources.ReasonMoveBlocked, resources.ReasonMoving, resources.ReasonMoveStalled:
			return warning
		}
	}

	return resources.Condition{}
}

// EventFor returns the Event for a change in what a status's warnings say of a move, or false if there is none.
func EventFor(before, now []resources.Condition) (service.Event, bool) {
	was, is := WarningOf(before), WarningOf(now)

	switch is.Reason {
	case was.Reason:
		return service.Event{}, false
	case "":
		return service.Event{Reason: "Moved", Message: "The move is over."}, was.Reason == resources.ReasonMoving || was.Reason == resources.ReasonMoveStalled
	case resources.ReasonMovePending, resources.ReasonMoving:
		return service.Event{Reason: string(is.Reason), Message: is.Message + "."}, true
	default:
		return service.WarningOf(is), true
	}
}
