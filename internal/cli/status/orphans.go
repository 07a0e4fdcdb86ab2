// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
)

func (p *page) orphans(orphans []report.Orphan) {
	if len(orphans) == 0 {
		return
	}

	rows := [][]string{{"ORPHANED SERVICE", "SET", "BACKEND"}}

	for _, orphan := range orphans {
		backend := "none"
		if orphan.HasBackend {
			backend = "still there"
		}

		rows = append(rows, []string{orphan.Service, orphan.MachineSet, backend})
	}

	p.line("\n%s", strings.Join(align(rows), "\n"))
	p.line("\nThis Omni knows nothing of their machines. Check the Omni endpoint and the provider ID; if both are right, run `omni-kubespan cleanup --orphans`.")
}
