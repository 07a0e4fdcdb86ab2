// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"reflect"
	"strings"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
)

// describeMoves writes a table of its own. In a watch it comes again only when it has changed. The machines' warnings have the causes.
func (p *printer) describeMoves(page *page, moves []report.Move) {
	if len(moves) == 0 || (p.last != nil && !p.detail && reflect.DeepEqual(p.last.Moves, moves)) {
		return
	}

	rows := [][]string{{"MOVE IN", "STATE", "MOVING", "SINCE", "WAITING", "CHANGE"}}

	for _, m := range moves {
		since := ""
		if !m.StartedAt.IsZero() {
			since = m.StartedAt.Format(time.RFC3339)
		}

		rows = append(rows, []string{m.MachineSet, string(m.Reason), m.Moving, since, output.Some(m.Waiting), m.Change})
	}

	page.line("\n%s", strings.Join(align(rows), "\n"))

	if p.stream && !p.detail {
		page.line("")
	}
}
