// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"text/tabwriter"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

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
