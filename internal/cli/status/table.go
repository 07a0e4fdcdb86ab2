// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type row [9]string

const (
	providerColumn = 0
	stateColumn    = 4

	// gap lies between two columns.
	gap = 3
)

var header = row{"PROVIDER", "MACHINE", "POOL", "ENDPOINT", "STATE", "LINK", "REASON", "PEERS", "WARNINGS"}

// machineTable prints a row a machine, and from then on the rows that change. Those must line up with the earlier ones, which a tabwriter forgets.
type machineTable struct {
	rows   map[string]row
	widths [len(header)]int
	// showProvider is set once there is more than one.
	showProvider bool
}

func rowOf(m *report.Machine) row {
	warnings := xslices.Map(m.Warnings, func(warning report.Warning) string { return string(warning.Reason) })

	peers := ""
	if m.Peers != nil {
		peers = fmt.Sprintf("%d/%d", m.Peers.Up, m.Peers.Total)
	}

	return row{string(m.Provider), m.ID, m.Pool, join(m.Endpoints), string(m.State), string(m.Link), string(m.Reason), peers, strings.Join(warnings, ",")}
}

func (t *machineTable) write(page *page, machines []report.Machine) {
	var changed []row

	before, widths := t.rows, t.widths
	t.rows = make(map[string]row, len(machines))

	for i := range machines {
		m := &machines[i]
		t.showProvider = t.showProvider || m.Provider != machines[0].Provider

		if t.rows[m.ID] = rowOf(m); t.rows[m.ID] != before[m.ID] {
			changed = append(changed, t.rows[m.ID])
		}
	}

	for _, id := range slices.Sorted(maps.Keys(before)) {
		if _, ok := t.rows[id]; !ok {
			changed = append(changed, row{providerColumn: before[id][providerColumn], id, stateColumn: "gone"})
		}
	}

	for _, cells := range append(changed, header) {
		for i, cell := range cells[:len(cells)-1] {
			if i != providerColumn || t.showProvider {
				t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
			}
		}
	}

	if t.widths != widths {
		t.writeRow(page, header)
	}

	for _, cells := range changed {
		t.writeRow(page, cells)
	}
}

func (t *machineTable) writeRow(page *page, cells row) {
	var line strings.Builder

	for i, cell := range cells {
		if i == providerColumn && !t.showProvider {
			continue
		}

		if width := t.widths[i] + gap; i == stateColumn {
			line.WriteString(page.paintCell(cell, width))
		} else {
			fmt.Fprintf(&line, "%-*s", width, cmp.Or(cell, "-"))
		}
	}

	page.line("%s", line.String())
}

// causes explains each reason in the table once, by the first machine that has it.
func (p *page) causes(machines []report.Machine) {
	type group struct {
		state    string
		example  report.Warning
		machines []string
	}

	var groups []*group

	add := func(m *report.Machine, state string, warning report.Warning) {
		at := slices.IndexFunc(groups, func(g *group) bool { return g.example.Reason == warning.Reason && g.example.Patch == warning.Patch })
		if at < 0 {
			at, groups = len(groups), append(groups, &group{state: state, example: warning})
		}

		groups[at].machines = append(groups[at].machines, m.ID)
	}

	for i := range machines {
		m := &machines[i]

		if m.Link != "" {
			add(m, string(m.State), report.Warning{Condition: m.LinkNamed(m.Link).Condition})
		}

		for _, warning := range m.Warnings {
			add(m, "warning", warning)
		}
	}

	for _, g := range groups {
		about := g.machines[0]
		if len(g.machines) > 1 {
			about = fmt.Sprintf("%d machines, such as %s", len(g.machines), about)
		}

		p.explain(p.paintAs(g.state, string(g.example.Reason))+": "+about, g.example)
	}
}

// describeAPIServers writes a table of its own. In a watch it comes again only when it has changed.
func (p *printer) describeAPIServers(page *page, servers []report.APIServer) {
	rows := xslices.Map(servers, apiServerRow)

	if len(servers) == 0 || (p.last != nil && !p.detail && reflect.DeepEqual(xslices.Map(p.last.APIServers, apiServerRow), rows)) {
		return
	}

	table := tabwriter.NewWriter(page, 0, 0, gap, ' ', 0)

	page.line("")
	fmt.Fprintln(table, "API SERVERS OF\tENDPOINT\tPHASE\tSERVING\tREASON\n"+strings.Join(rows, "\n"))
	table.Flush() //nolint:errcheck // it goes to memory

	if p.stream && !p.detail {
		page.line("")

		return
	}

	for _, server := range servers {
		for _, problem := range server.Problems {
			page.explain(page.paintAs("broken", string(problem.Reason))+": the API servers of "+server.MachineSet, problem)
		}

		for _, warning := range server.Warnings {
			page.explain(page.paintAs("warning", string(warning.Reason))+": the API servers of "+server.MachineSet, warning)
		}
	}
}

func apiServerRow(server report.APIServer) string {
	serving := xslices.Filter(server.Backends, func(backend resources.APIServerBackend) bool { return backend.Serving })

	return fmt.Sprintf("%s\t%s\t%s\t%d/%d\t%s",
		server.MachineSet, cmp.Or(strings.Join(server.Endpoints, ","), "-"), server.Phase, len(serving), len(server.Backends), cmp.Or(server.Reason, "-"))
}
