// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"fmt"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
)

// causes explains the reasons in the table.
func (p *page) causes(machines []report.Machine) {
	var causes report.Causes

	for _, m := range machines {
		causes.AddMachine(m)
	}

	p.explainAll(causes, someMachines)
}

func (p *page) notices(notices []report.Notice) {
	var ofClusters, ofMachines report.Causes

	for _, notice := range notices {
		switch {
		case notice.Provider != "":
			p.explain(p.paintAs("warning", string(notice.Reason))+": the provider "+string(notice.Provider), notice.Warning)
		case len(notice.Machines) == 0:
			for _, set := range notice.MachineSets {
				ofClusters.Add(notice.Warning, set)
			}
		}

		for _, id := range notice.Machines {
			ofMachines.Add(notice.Warning, id)
		}
	}

	p.explainAll(ofClusters, func(sets []string) string { return "the cluster of " + output.Some(sets) })
	p.explainAll(ofMachines, someMachines)
}

func (p *page) apiServerCauses(servers []report.APIServer) {
	var causes report.Causes

	for _, server := range servers {
		causes.AddAPIServer(server)
	}

	p.explainAll(causes, func(sets []string) string { return "the API servers of " + output.Some(sets) })
}

func (p *page) explainAll(causes report.Causes, describe func([]string) string) {
	title := func(cause report.Cause) string {
		return p.paintAs(causes.StateOf(cause.Reason), string(cause.Reason)) + ": " + describe(cause.Of)
	}

	first, rest := causes.Few()

	for _, cause := range first {
		p.explain(title(cause), cause.Warning)
	}

	for _, cause := range rest {
		p.line("\n%s\n  Their causes differ from those above. Name a machine or a --cluster to see them, or use -o json.", title(cause))
	}
}

func someMachines(ids []string) string {
	if len(ids) == 1 {
		return ids[0]
	}

	return fmt.Sprintf("%d machines, such as %s", len(ids), ids[0])
}
