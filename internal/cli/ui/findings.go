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

// findings has the worst first.
type findings []finding

func (f *findings) add(causes report.Causes, about func(of string) cell) {
	first, rest := causes.Few()

	for i := range rest {
		rest[i].Message = "their causes differ from those above, and are on their own pages"
	}

	for _, cause := range slices.Concat(first, rest) {
		*f = append(*f, finding{cause.Warning, causes.StateOf(cause.Reason), about(cause.Of[0]), len(cause.Of) - 1})
	}

	slices.SortStableFunc(*f, func(a, b finding) int { return byState(a.State, b.State) })
}

func (f *findings) addAPIServers(servers []report.APIServer) {
	var causes report.Causes

	pages := map[string]string{}

	for _, server := range servers {
		causes.AddAPIServer(server)
		pages[server.MachineSet] = yamlLink(kindAPIServers, server.Provider, server.MachineSet)
	}

	f.add(causes, func(set string) cell { return cell{"API servers of " + set, pages[set]} })
}

// addNotices adds those that are about any of the machines.
func (f *findings) addNotices(notices []report.Notice, machines ...report.Machine) {
	var causes report.Causes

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
				causes.Add(notice.Warning, set)
			}
		}
	}

	f.add(causes, func(set string) cell { return cell{set, link(kindExposures, "set", set)} })
}

func (v *view) findingsOf(machines []report.Machine) (found findings) {
	var causes report.Causes

	for _, m := range machines {
		if m.State == report.StateUnexposed {
			m.Link = "" // that may well be meant
		}

		causes.AddMachine(m)
	}

	found.add(causes, func(id string) cell { return linked("machine", id) })
	found.addNotices(v.Notices, machines...)

	return found
}
