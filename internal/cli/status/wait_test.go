// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// machineWith has a letter for each link: ok, broken, denied, not visible, unused, or a dot for not reached.
func machineWith(id, set string, state status.State, links string) status.Machine {
	m := status.Machine{ID: id, MachineSet: set, State: state}

	for i, name := range resources.Chain() {
		link := status.Link{Name: name}
		link.State = map[byte]resources.LinkState{'o': "ok", 'b': "broken", 'u': "unused", 'd': "unknown", 'v': "unknown", '.': "unknown"}[links[i]]
		link.Reason = map[byte]resources.Reason{'b': "Broken", 'd': status.ReasonAccessDenied, 'v': resources.ReasonNotVisible, '.': status.ReasonNotReached}[links[i]]
		m.Links = append(m.Links, link)
	}

	return m
}

func TestToward(t *testing.T) {
	t.Parallel()

	ready := machineWith("ready", "a", status.StateReady, "oooooooo")
	static := machineWith("static", "a", status.StateReady, "oouovooo")
	noPod := machineWith("no-pod", "a", status.StateBroken, "oooobodd")
	sibling := machineWith("sibling", "a", status.StateUnexposed, "b.......")
	stranger := machineWith("stranger", "b", status.StateUnexposed, "b.......")
	leaving := machineWith("leaving", "a", status.StateReleasing, "........")

	for _, test := range []struct {
		want         string
		goal         resources.LinkName
		query        status.Query
		machines     []status.Machine
		done, hidden bool
	}{
		{want: "PeersUp: no machine to wait for yet", goal: "PeersUp", machines: []status.Machine{stranger, leaving}},
		{want: "PeersUp: 2 of 2 machines", goal: "PeersUp", machines: []status.Machine{ready, static, stranger, leaving}, done: true},
		{want: "PeersUp: 1 of 2 machines; sibling is at Selected: Broken", goal: "PeersUp", machines: []status.Machine{ready, sibling}},
		{want: "PeersUp: 0 of 1 machines; stranger is at Selected: Broken", goal: "PeersUp", machines: []status.Machine{stranger}, query: status.Query{MachineSet: "b"}},
		{want: "Service: 2 of 2 machines", goal: "Service", machines: []status.Machine{static, noPod}, done: true},
		{want: "PatchWritten: 0 of 1 machines; no-pod is at Backend: Broken", goal: "PatchWritten", machines: []status.Machine{noPod}},
		{want: "PatchApplied: 0 of 2 machines; no-pod is at PatchApplied: AccessDenied", goal: "PatchApplied", machines: []status.Machine{sibling, noPod}, hidden: true},
		{want: "Backend: 0 of 1 machines; static is at Backend: NotVisible", goal: "Backend", machines: []status.Machine{static}, hidden: true},
	} {
		progress := test.query.Toward(test.goal, status.Report{Machines: test.machines})
		assert.Equal(t, test.want, progress.String())
		assert.Equal(t, test.done, progress.Done(), test.want)
		assert.Equal(t, test.hidden, progress.Hidden, test.want)
	}
}

func TestParseLink(t *testing.T) {
	t.Parallel()

	for _, text := range []string{"PatchWritten", "patch-written", " patch written", "PATCH_WRITTEN"} {
		link, err := status.ParseLink(text)
		require.NoError(t, err)
		assert.Equal(t, resources.LinkPatchWritten, link)
	}

	_, err := status.ParseLink("written")
	require.ErrorContains(t, err, "Selected, PortClaimed")
}
