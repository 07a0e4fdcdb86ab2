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

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type row [10]string

const providerColumn, machineColumn, stateColumn = 0, 1, 5

var header = row{"PROVIDER", "MACHINE", "POOL", "ENDPOINT", "MODE", "STATE", "LINK", "REASON", "PEERS", "WARNINGS"}

// machineTable prints a row a machine, and from then on the rows that change. The header comes again when the columns move.
type machineTable struct {
	rows   map[string]row
	header string
	// showProvider is set once there is more than one.
	showProvider bool
}

func rowOf(m *report.Machine) row {
	warnings := xslices.Map(m.Warnings, func(warning report.Warning) string { return string(warning.Reason) })

	peers := ""
	if m.Peers != nil {
		peers = fmt.Sprintf("%d/%d", m.Peers.Up, m.Peers.Total)
	}

	return row{
		string(m.Provider), m.ID, m.Pool, output.Join(m.Endpoints), string(m.Mode),
		string(m.State), string(m.Link), string(m.Reason), peers, strings.Join(warnings, ","),
	}
}

func (t *machineTable) write(page *page, machines []report.Machine) {
	rows, before := []row{header}, t.rows
	t.rows = make(map[string]row, len(machines))

	for i := range machines {
		m := &machines[i]
		t.showProvider = t.showProvider || m.Provider != machines[0].Provider
		t.rows[m.ID] = rowOf(m)
		rows = append(rows, t.rows[m.ID])
	}

	for _, id := range slices.Sorted(maps.Keys(before)) {
		if _, ok := t.rows[id]; !ok {
			rows = append(rows, row{providerColumn: before[id][providerColumn], machineColumn: id, stateColumn: "gone"})
		}
	}

	lines := align(xslices.Map(rows, func(cells row) []string {
		if cells[stateColumn] = page.paint(cells[stateColumn]); t.showProvider {
			return cells[:]
		}

		return cells[machineColumn:]
	}))

	for i, cells := range rows[1:] {
		if cells == before[cells[machineColumn]] {
			continue
		}

		if t.header != lines[0] {
			t.header = lines[0]
			page.line("%s", t.header)
		}

		page.line("%s", lines[i+1])
	}
}

// align returns a line for each row, with a dash in each empty cell.
func align(rows [][]string) []string {
	var text strings.Builder

	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)

	for _, cells := range rows {
		fmt.Fprintln(table, strings.Join(xslices.Map(cells, func(cell string) string { return cmp.Or(cell, "-") }), "\t"))
	}

	table.Flush() //nolint:errcheck // it goes to memory

	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

// describeAPIServers writes a table of its own. In a watch it comes again only when it has changed.
func (p *printer) describeAPIServers(page *page, servers []report.APIServer) {
	rows := xslices.Map(servers, apiServerRow)

	if len(servers) == 0 || (p.last != nil && !p.detail && reflect.DeepEqual(xslices.Map(p.last.APIServers, apiServerRow), rows)) {
		return
	}

	page.line("\n%s", strings.Join(align(append([][]string{{"API SERVERS OF", "ENDPOINT", "PHASE", "SERVING", "REASON"}}, rows...)), "\n"))

	if p.stream && !p.detail {
		page.line("")

		return
	}

	page.apiServerCauses(servers)
}

func apiServerRow(server report.APIServer) []string {
	serving := xslices.Filter(server.Backends, func(backend resources.APIServerBackend) bool { return backend.Serving })
	count := fmt.Sprintf("%d/%d", len(serving), len(server.Backends))

	return []string{server.MachineSet, strings.Join(server.Endpoints, ","), string(server.Phase), count, string(server.Reason)}
}
