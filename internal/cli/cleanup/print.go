// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"io"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

// Print lists the steps in their order, then what the user must know, then why the plan is refused if it is.
func (p *Plan) Print(out io.Writer) {
	for _, stage := range p.stages {
		for _, g := range stage {
			output.Line(out, "")
			output.Line(out, "%s", g.title)

			for _, s := range g.steps {
				if s.verb != "" {
					output.Line(out, "  %-8s %-18s %s", s.verb, s.kind, s.name)
				}
			}
		}
	}

	for _, n := range p.notes {
		output.Line(out, "")
		output.Line(out, "Warning: %s", n.text)

		for line := range strings.Lines(string(n.patch)) {
			output.Line(out, "    %s", strings.TrimRight(line, "\n"))
		}
	}

	for _, refusal := range p.refusals {
		output.Line(out, "")
		output.Line(out, "Refused: %s", refusal)
	}

	output.Line(out, "")
}
