// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
)

// finding is a cause with its cure, as the first of all that have it tells it.
type finding struct {
	report.Warning

	State string
	// About is that first one, and More counts the others.
	About cell
	More  int
}

// findings has each cause once, the worst first.
type findings []finding

func (f *findings) add(state string, warning report.Warning, about cell) {
	at := slices.IndexFunc(*f, func(other finding) bool {
		return other.State == state && other.Reason == warning.Reason && other.Cure == warning.Cure && other.Patch == warning.Patch
	})
	if at >= 0 {
		(*f)[at].More++

		return
	}

	*f = append(*f, finding{Warning: warning, State: state, About: about})
	slices.SortStableFunc(*f, func(a, b finding) int { return byState(a.State, b.State) })
}

// addMachine leaves out that a machine is not exposed, which may well be meant.
func (f *findings) addMachine(m *report.Machine) {
	about := linked("machine", m.ID)

	if m.Link != "" && m.State != report.StateUnexposed {
		f.add(string(m.State), report.Warning{Condition: m.LinkNamed(m.Link).Condition}, about)
	}

	for _, warning := range m.Warnings {
		f.add("warning", warning, about)
	}
}

func (f *findings) addAPIServer(server report.APIServer) {
	about := cell{"API servers of " + server.MachineSet, yamlLink(kindAPIServers, server.Provider, server.MachineSet)}

	for _, problem := range server.Problems {
		f.add("broken", problem, about)
	}

	for _, warning := range server.Warnings {
		f.add("warning", warning, about)
	}
}

// addNotices adds those that are about any of the machines.
func (f *findings) addNotices(notices []report.Notice, machines ...report.Machine) {
	sets := map[string]bool{}
	for _, m := range machines {
		sets[m.MachineSet] = true
	}

	for _, notice := range notices {
		if len(machines) == 1 && len(notice.Machines) > 0 && !slices.Contains(notice.Machines, machines[0].ID) {
			continue
		}

		for _, set := range notice.MachineSets {
			if sets[set] {
				f.add("warning", notice.Warning, cell{set, link(kindExposures, "set", set)})
			}
		}
	}
}

func (v *view) findingsOf(machines []report.Machine) (found findings) {
	for i := range machines {
		found.addMachine(&machines[i])
	}

	found.addNotices(v.Notices, machines...)

	return found
}
