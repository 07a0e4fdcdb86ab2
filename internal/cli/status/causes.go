// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"cmp"
	"fmt"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxCauses bounds the causes of one reason, as each cluster may have a patch or a peer of its own to name.
const maxCauses = 3

// causes explains the reasons in the table.
func (p *page) causes(machines []report.Machine) {
	var causes report.Causes

	states := map[resources.Reason]string{}

	for i := range machines {
		m := &machines[i]
		names := []string{m.UUID, m.MachineSet, m.Cluster, resources.ServiceName(m.ID)}

		if m.Link != "" {
			states[m.Reason] = string(m.State)
			causes.Add(report.Warning{Condition: m.LinkNamed(m.Link).Condition}, m.ID, names...)
		}

		for _, warning := range m.Warnings {
			causes.Add(warning, m.ID, names...)
		}
	}

	p.explainAll(causes, states, someMachines)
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

	p.explainAll(ofClusters, nil, func(sets []string) string { return "the cluster of " + output.Some(sets) })
	p.explainAll(ofMachines, nil, someMachines)
}

func (p *page) apiServerCauses(servers []report.APIServer) {
	var causes report.Causes

	states := map[resources.Reason]string{}

	for _, server := range servers {
		for _, problem := range server.Problems {
			states[problem.Reason] = "broken"
			causes.Add(problem, server.MachineSet, resources.APIServerServiceName(server.MachineSet))
		}

		for _, warning := range server.Warnings {
			causes.Add(warning, server.MachineSet)
		}
	}

	p.explainAll(causes, states, func(sets []string) string { return "the API servers of " + output.Some(sets) })
}

// explainAll paints a reason that has no state as a warning.
func (p *page) explainAll(causes report.Causes, states map[resources.Reason]string, describe func([]string) string) {
	title := func(reason resources.Reason, of []string) string {
		return p.paintAs(cmp.Or(states[reason], "warning"), string(reason)) + ": " + describe(of)
	}

	var crowded []resources.Reason

	counts, rest := map[resources.Reason]int{}, map[resources.Reason][]string{}

	for _, cause := range causes.All {
		if counts[cause.Reason]++; counts[cause.Reason] <= maxCauses {
			p.explain(title(cause.Reason, cause.Of), cause.Warning)

			continue
		}

		if rest[cause.Reason] == nil {
			crowded = append(crowded, cause.Reason)
		}

		rest[cause.Reason] = append(rest[cause.Reason], cause.Of...)
	}

	for _, reason := range crowded {
		p.line("\n%s\n  Their causes differ from those above. Name a machine or a --cluster to see them, or use -o json.", title(reason, rest[reason]))
	}
}

func someMachines(ids []string) string {
	if len(ids) == 1 {
		return ids[0]
	}

	return fmt.Sprintf("%d machines, such as %s", len(ids), ids[0])
}
