// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"fmt"
	"io"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
)

// Print lists the steps in their order, then what the user must know, then why the plan is refused if it is.
func (p *Plan) Print(out io.Writer) {
	for _, stage := range p.stages {
		for _, g := range stage {
			printLine(out, "")
			printLine(out, "%s", g.title)

			for _, s := range g.steps {
				if s.verb != "" {
					printLine(out, "  %-8s %-18s %s", s.verb, s.kind, s.name)
				}
			}
		}
	}

	for _, n := range p.notes {
		printLine(out, "")
		printLine(out, "Warning: %s", n.text)

		for line := range strings.Lines(string(n.patch)) {
			printLine(out, "    %s", strings.TrimRight(line, "\n"))
		}
	}

	for _, refusal := range p.refusals {
		printLine(out, "")
		printLine(out, "Refused: %s", refusal)
	}

	printLine(out, "")
}

func printLine(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, status.Printable(fmt.Sprintf(format, args...))) //nolint:errcheck // a closed terminal must not stop a removal half-way
}
