// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
)

// printer prints one report, or the changes in a series of them.
type printer struct {
	out    io.Writer
	last   *report.Report
	format output.Format
	table  machineTable
	// detail shows each machine's chain in place of its row.
	detail bool
	// stream marks where each of several reports ends: JSON takes a line each, and YAML a document.
	stream bool
	colour bool
}

// print prints a report, unless it equals the last one.
func (p *printer) print(current report.Report) error {
	if p.last != nil && reflect.DeepEqual(*p.last, current) { //nolint:govet // only the report of ui has errors in it
		return nil
	}

	defer func() { p.last = &current }()

	if p.format != output.FormatTable {
		return p.format.Encode(p.out, current, p.stream)
	}

	page := page{colour: p.colour}
	p.describe(&page, current)

	_, err := page.WriteTo(p.out)

	return err
}

// describe writes the form for people, section by section.
func (p *printer) describe(page *page, current report.Report) {
	first := p.last == nil

	switch {
	case p.detail:
		for i := range current.Machines {
			if !first || i > 0 {
				page.line("")
			}

			page.chain(&current.Machines[i])
		}

		if len(current.Machines) == 0 {
			page.line("No such machine.")
		}
	case first && len(current.Machines) == 0:
		page.line("No machine requests.")
	default:
		p.table.write(page, current.Machines)

		if !p.stream {
			page.causes(current.Machines)
		}
	}

	// Text between the rows of a watch would break up its table.
	if p.detail || !p.stream {
		page.notices(current.Notices)
	}

	p.describeAPIServers(page, current.APIServers)
	p.describeMoves(page, current.Moves)
	page.orphans(current.Orphans)
}

type page struct {
	bytes.Buffer
	colour bool
}

func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight(fmt.Sprintf(format, args...), " ") + "\n")
}

func (p *page) paint(state string) string {
	return p.paintAs(state, state)
}

// paintAs colours text by the state that it stands for. Any other gets the default colour, so that a column's escapes are all as long.
func (p *page) paintAs(state, text string) string {
	const red, green, yellow, plain = "31", "32", "33", "39"

	if !p.colour {
		return text
	}

	code := map[string]string{"ok": green, "ready": green, "released": green, "broken": red, "unknown": yellow, "warning": yellow}[state]

	return "\x1b[" + cmp.Or(code, plain) + "m" + text + "\x1b[0m"
}

func (p *page) explain(title string, warning report.Warning) {
	p.line("\n%s", title)
	p.line("  Cause: %s", warning.Message)

	if warning.Cure != "" {
		p.line("  Cure:  %s", warning.Cure)
	}

	if warning.Patch != "" {
		p.line("")
		output.Indent(p, 4, warning.Patch)
	}
}
