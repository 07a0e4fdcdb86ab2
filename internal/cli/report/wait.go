// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// ParseLink finds a link by its name, in any letter case and with or without separators: PatchWritten, patch-written.
func ParseLink(text string) (resources.LinkName, error) {
	bare := strings.NewReplacer("-", "", "_", "", " ", "").Replace(text)

	var names []string

	for _, name := range resources.Chain() {
		if strings.EqualFold(bare, string(name)) {
			return name, nil
		}

		names = append(names, string(name))
	}

	return "", fmt.Errorf("%q is no link: the links are %s", text, strings.Join(names, ", "))
}

// Progress is how far machines have come toward a link.
type Progress struct {
	Goal resources.LinkName
	// Waiting is the first machine that is not there, or the first that hides the goal, and Obstacle is its link.
	Waiting  string
	Obstacle Link
	Reached  int
	Total    int
	// Hidden means that waiting is in vain: the goal cannot be seen for one of the machines.
	Hidden bool
}

// Done reports whether there are machines, and all are there.
func (p Progress) Done() bool {
	return p.Total > 0 && p.Reached == p.Total
}

func (p Progress) String() string {
	if p.Total == 0 {
		return fmt.Sprintf("%s: no machine to wait for yet", p.Goal)
	}

	text := fmt.Sprintf("%s: %d of %d machines", p.Goal, p.Reached, p.Total)
	if p.Done() {
		return text
	}

	return fmt.Sprintf("%s; %s is at %s: %s", text, p.Waiting, p.Obstacle.Name, p.Obstacle.Reason)
}

// Toward measures a report against a goal. A machine is there when that link holds and none before it is broken.
//
// The machines that count are those that the query names, else those of the sets that have an exposure:
// the controller may not have come to all of a set yet.
func (q Query) Toward(goal resources.LinkName, report Report) Progress {
	progress := Progress{Goal: goal}
	exposedSets := map[string]bool{}

	for _, m := range report.Machines {
		if m.State != StateUnexposed && m.State != StateReleasing {
			exposedSets[m.MachineSet] = true
		}
	}

	for _, m := range report.Machines {
		if m.State == StateReleasing || (!q.namesMachines() && !exposedSets[m.MachineSet]) {
			continue
		}

		progress.Total++

		links := m.Links[:slices.Index(resources.Chain(), goal)+1]
		obstacle := *m.LinkNamed(goal)
		hidden := obstacle.State == resources.LinkUnknown && (obstacle.Reason == ReasonAccessDenied || obstacle.Reason == resources.ReasonNotVisible)

		if at := slices.IndexFunc(links, func(link Link) bool { return link.State == resources.LinkBroken }); at >= 0 && !hidden {
			obstacle = links[at]
		}

		switch {
		case obstacle.State == resources.LinkOK || obstacle.State == resources.LinkUnused:
			progress.Reached++
		case progress.Waiting == "" || (hidden && !progress.Hidden):
			progress.Waiting, progress.Obstacle, progress.Hidden = m.ID, obstacle, hidden
		}
	}

	return progress
}
