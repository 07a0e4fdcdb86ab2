// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

// Printer prints one report, or the changes in a series of them.
type Printer struct {
	Out    io.Writer
	last   *Report
	Format output.Format
	table  machineTable
	// Detail shows each machine's chain in place of its row.
	Detail bool
	// Stream marks where each of several reports ends: JSON takes a line each, and YAML a document.
	Stream bool
	Colour bool
}

// Print prints a report, unless it equals the last one.
func (p *Printer) Print(report Report) error {
	if p.last != nil && reflect.DeepEqual(*p.last, report) {
		return nil
	}

	page := page{colour: p.Colour}

	switch p.Format {
	case output.FormatJSON:
		encoder := json.NewEncoder(&page)
		encoder.SetEscapeHTML(false)

		if !p.Stream {
			encoder.SetIndent("", "  ")
		}

		if err := encoder.Encode(report); err != nil {
			return err
		}
	case output.FormatYAML:
		data, err := yaml.Marshal(report)
		if err != nil {
			return err
		}

		if p.Stream {
			page.line("---")
		}

		page.Write(data)
	case output.FormatTable:
		p.describe(&page, report)
	}

	p.last = &report

	_, err := page.WriteTo(p.Out)

	return err
}

// describe writes the form for people, section by section.
func (p *Printer) describe(page *page, report Report) {
	first := p.last == nil

	switch {
	case p.Detail:
		for i := range report.Machines {
			if !first || i > 0 {
				page.line("")
			}

			page.chain(&report.Machines[i])
		}

		if len(report.Machines) == 0 {
			page.line("No such machine.")
		}
	case first && len(report.Machines) == 0:
		page.line("No machine requests.")
	default:
		p.table.write(page, report.Machines)

		if !p.Stream {
			page.causes(report.Machines)
		}
	}

	// Text between the rows of a watch would break up its table.
	if p.Detail || !p.Stream {
		page.notices(report.Notices)
	}

	p.describeAPIServers(page, report.APIServers)
}

// page is text that is being put together.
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

// paintAs colours text by the state that it stands for.
func (p *page) paintAs(state, text string) string {
	const red, green, yellow = "31", "32", "33"

	code, ok := map[string]string{"ok": green, "ready": green, "broken": red, "unknown": yellow, "warning": yellow}[state]
	if !ok || !p.colour {
		return text
	}

	return "\x1b[" + code + "m" + text + "\x1b[0m"
}
