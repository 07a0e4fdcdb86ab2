// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// machineWith has a letter for each link: ok, broken, denied, not visible, unused, held when the controller went down, or a dot for not reached.
func machineWith(id, set string, state report.State, links string) report.Machine {
	m := report.Machine{ID: id, MachineSet: set, State: state}

	for i, name := range resources.Chain() {
		link := report.Link{Name: name}
		link.State = map[byte]resources.LinkState{'o': "ok", 'b': "broken", 'u': "unused", 'd': "unknown", 'v': "unknown", 'c': "unknown", '.': "unknown"}[links[i]]
		link.Reason = map[byte]resources.Reason{
			'b': "Broken", 'd': report.ReasonAccessDenied, 'v': resources.ReasonNotVisible, 'c': resources.ReasonControllerDown, '.': report.ReasonNotReached,
		}[links[i]]
		m.Links = append(m.Links, link)
	}

	return m
}

func TestToward(t *testing.T) {
	t.Parallel()

	ready := machineWith("ready", "a", report.StateReady, "oooooooo")
	static := machineWith("static", "a", report.StateReady, "oouovooo")
	noPod := machineWith("no-pod", "a", report.StateBroken, "oooobodd")
	sibling := machineWith("sibling", "a", report.StateUnexposed, "b.......")
	stranger := machineWith("stranger", "b", report.StateUnexposed, "b.......")
	leaving := machineWith("leaving", "a", report.StateReleasing, "........")
	released := machineWith("released", "a", report.StateReleased, "ouuuuouu")
	unwatched := machineWith("unwatched", "a", report.StateUnknown, "ccccccdd")
	denied := machineWith("denied", "a", report.StateUnexposed, "b.......")
	denied.Reason = report.ReasonDenied

	for _, test := range []struct {
		want         string
		goal         resources.LinkName
		query        report.Query
		machines     []report.Machine
		moves        []report.Move
		done, hidden bool
	}{
		{want: "PeersUp: no machine to wait for yet", goal: "PeersUp", machines: []report.Machine{stranger, leaving}},
		{want: "PeersUp: 2 of 2 machines", goal: "PeersUp", machines: []report.Machine{ready, static, stranger, leaving}, done: true},
		{want: "PeersUp: 1 of 2 machines; sibling is at Selected: Broken", goal: "PeersUp", machines: []report.Machine{ready, sibling}},
		{want: "PeersUp: 0 of 1 machines; stranger is at Selected: Broken", goal: "PeersUp", machines: []report.Machine{stranger}, query: report.Query{MachineSet: "b"}},
		{want: "Service: 2 of 2 machines", goal: "Service", machines: []report.Machine{static, noPod}, done: true},
		{want: "PatchWritten: 0 of 1 machines; no-pod is at Backend: Broken", goal: "PatchWritten", machines: []report.Machine{noPod}},
		{want: "PatchApplied: 0 of 2 machines; no-pod is at PatchApplied: AccessDenied", goal: "PatchApplied", machines: []report.Machine{sibling, noPod}, hidden: true},
		{want: "Backend: 0 of 1 machines; static is at Backend: NotVisible", goal: "Backend", machines: []report.Machine{static}, hidden: true},
		{want: "PeersUp: 1 of 1 machines", goal: "PeersUp", machines: []report.Machine{ready, released, denied}, done: true},
		{want: "PatchWritten: 1 of 1 machines", goal: "PatchWritten", machines: []report.Machine{unwatched}, done: true},
		{want: "PeersUp: 0 of 1 machines; unwatched is at PeersUp: AccessDenied", goal: "PeersUp", machines: []report.Machine{unwatched}, hidden: true},
		{want: "PeersUp: 0 of 0 machines", goal: "PeersUp", machines: []report.Machine{released, denied}, done: true},
		{
			want: "PeersUp: the move in a is not over: MoveBlocked, with 1 waiting", goal: "PeersUp", machines: []report.Machine{ready},
			moves: []report.Move{{MachineSet: "a", Reason: resources.ReasonMoveBlocked, Waiting: []string{"ready"}}},
		},
	} {
		made := toward(test.goal, test.query, report.Report{Machines: test.machines, Moves: test.moves})
		assert.Equal(t, test.want, made.String())
		assert.Equal(t, test.done, made.done(), test.want)
		assert.Equal(t, test.hidden, made.hidden, test.want)
	}
}

func TestParseLink(t *testing.T) {
	t.Parallel()

	for _, text := range []string{"PatchWritten", "patch-written", " patch written", "PATCH_WRITTEN"} {
		link, err := parseLink(text)
		require.NoError(t, err)
		assert.Equal(t, resources.LinkPatchWritten, link)
	}

	_, err := parseLink("written")
	require.ErrorContains(t, err, "Selected, PortClaimed")
}
