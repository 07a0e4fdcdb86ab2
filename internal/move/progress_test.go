// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestPause(t *testing.T) {
	t.Parallel()

	assert.Equal(t, 6*time.Minute, Pause(0, 3, false))
	assert.Equal(t, 7*time.Minute+30*time.Second, Pause(0, 6, false))
	assert.Equal(t, 50*time.Minute, Pause(0, 3, true))
	assert.Equal(t, time.Minute, Pause(time.Minute, 6, false))
	assert.Equal(t, 50*time.Minute, Pause(6*time.Minute, 3, true))
	assert.Equal(t, time.Hour, Pause(time.Hour, 3, true))
	assert.Equal(t, time.Second, Pause(time.Second, 3, true))
}

func TestJudge(t *testing.T) {
	t.Parallel()

	var (
		arrival = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		started = resources.MoveSpec{StartedAt: arrival}
		arrived = resources.MoveSpec{StartedAt: arrival.Add(-time.Hour), ArrivedAt: arrival}
		watched = resources.MoveSpec{ArrivedAt: arrival, PeersSeen: true, PeersDown: []string{"dead"}}
		release = resources.MoveSpec{ArrivedAt: arrival, PeersSeen: true, Release: true}

		back  = Peer{Key: "neighbour", Up: true, LastHandshake: arrival.Add(time.Second)}
		stale = Peer{Key: "worker", Up: true, LastHandshake: arrival.Add(-time.Second)}
		dead  = Peer{Key: "dead"}

		showing = func(peers ...Peer) Progress { return Progress{Guest: Guest{Visible: true, Peers: peers}} }
	)

	for name, test := range map[string]struct {
		want     resources.Reason
		progress Progress
		spec     resources.MoveSpec
		after    time.Duration
	}{
		"no address yet":                     {resources.ReasonMoving, Progress{Obstacle: "none"}, started, 11 * time.Minute},
		"no address for long":                {resources.ReasonMoveStalled, Progress{Obstacle: "none"}, started, 13 * time.Minute},
		"in the pause":                       {resources.ReasonMoving, Progress{}, arrived, 5 * time.Minute},
		"after the pause":                    {"", Progress{}, arrived, 6 * time.Minute},
		"the config is not applied":          {resources.ReasonMoving, Progress{Guest: Guest{Unconfigurable: "locked"}}, arrived, 7 * time.Minute},
		"peers were not seen before":         {resources.ReasonMoving, showing(back), arrived, time.Minute},
		"peers are back, but for a dead one": {"", showing(back, dead), watched, time.Minute},
		"a peer only counts as up":           {resources.ReasonMoving, showing(back, stale), watched, 7 * time.Minute},
		"a peer stays away":                  {resources.ReasonMoveStalled, showing(back, stale), watched, 13 * time.Minute},
		"discovery has lost all peers":       {resources.ReasonMoving, showing(), watched, 7 * time.Minute},
		"the machine does not answer":        {resources.ReasonMoving, Progress{Guest: Guest{Visible: true, Err: context.DeadlineExceeded}}, watched, 7 * time.Minute},
		"the operator key was taken away":    {"", Progress{}, watched, 7 * time.Minute},
		"an outage is yet to come":           {resources.ReasonMoving, Progress{Guest: showing(back).Guest, Withdraws: true}, watched, time.Minute},
		"a released machine's workers":       {"", showing(stale), release, 7 * time.Minute},
	} {
		test.progress.Pause = defaultPause
		result := Judge(test.spec, test.progress, arrival.Add(test.after))

		assert.Equal(t, test.want, result.Problem.Reason, name)
		assert.Equal(t, test.want != "", result.Recheck > 0, name)
	}
}

func TestEventFor(t *testing.T) {
	t.Parallel()

	for _, test := range []struct {
		before, now resources.Reason
		event       string
		warning     bool
	}{
		{"", resources.ReasonMovePending, "MovePending", false},
		{resources.ReasonMovePending, resources.ReasonMoving, "Moving", false},
		{resources.ReasonMoving, resources.ReasonMoving, "", false},
		{resources.ReasonMoving, resources.ReasonMoveStalled, "MoveStalled", true},
		{resources.ReasonMoveStalled, "", "Moved", false},
		{"", resources.ReasonMoveBlocked, "MoveBlocked", true},
		{resources.ReasonMoveBlocked, "", "", false},
		{"", resources.ReasonPoolChanged, "", false},
	} {
		event, ok := EventFor([]resources.Condition{{Reason: test.before}}, []resources.Condition{{Reason: test.now}})

		if assert.Equal(t, test.event != "", ok, test) && ok {
			assert.Equal(t, test.event, event.Reason)
			assert.Equal(t, test.warning, event.Warning, test)
		}
	}
}
