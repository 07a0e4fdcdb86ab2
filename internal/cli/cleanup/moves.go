// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// releaseInstead is the way that needs no stop, and takes one machine of a set at a time.
const releaseInstead = "To take endpoints away while it runs, give their rule `expose: false` and `running: follow`"

// moves go after what was moving. One that stayed would hold up its set when that is exposed again.
func (p *planner) moves() []*group {
	var groups []*group

	for _, move := range p.snapshot.Moves {
		set, request := move.Metadata().ID(), move.TypedSpec().MachineRequest
		isCovered := func(m *snapshot.Machine) bool { return m.ID == request && p.covers(m) }

		if (request == "" || !p.opts.apiServersOnly) && (p.coversSet(set) || slices.ContainsFunc(p.snapshot.Machines(), isCovered)) {
			g := &group{title: "move in " + set}
			g.add("delete", "Move", set, destroy(p.opts.omni, move))
			groups = append(groups, g)
		}
	}

	return groups
}
