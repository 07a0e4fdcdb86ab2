// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func printed(t *testing.T, printer status.Printer, reports ...status.Report) string {
	t.Helper()

	var out strings.Builder

	printer.Out = &out

	for _, report := range reports {
		require.NoError(t, printer.Print(report))
	}

	return out.String()
}

// troubled is a report that has every field: a peer is down, and the subnets overlap.
func troubled(t *testing.T) status.Report {
	t.Helper()

	f := newFixture(t)
	down := worker("prod", "worker-2")
	down.Firewalled = true

	f.patch("500-kubespan", legacyOn, "omni.sidero.dev/cluster", "prod")
	f.join(worker("prod", "worker-1"), down, f.expose("prod", "prod-control-planes-x7k2p9", func(spec *resources.KubeSpanExposureSpec) {
		spec.Backends = []netip.Addr{netip.MustParseAddr("10.244.1.7")}
	}))

	report := f.read(status.Query{})
	require.WithinDuration(t, time.Now(), report.Machines[0].RecordedAt, time.Hour)

	report.Machines[0].RecordedAt = time.Date(2026, 3, 2, 9, 30, 0, 0, time.UTC)

	return report
}

func TestTheManualShowsWhatIsPrinted(t *testing.T) {
	t.Parallel()

	manual, err := os.ReadFile(filepath.Join(moduleRoot, "docs", "status.md"))
	require.NoError(t, err)

	report := troubled(t)
	table, _, _ := strings.Cut(printed(t, status.Printer{Format: output.FormatTable}, report), "\n\n")
	chain, _, _ := strings.Cut(printed(t, status.Printer{Format: output.FormatTable, Detail: true}, report), "\n\nWarning")

	for _, text := range []string{table, chain} {
		assert.Contains(t, string(manual), text, "docs/status.md should show:\n%s", text)
	}

	report.Machines[0].Peers.NotUp[0].LastHandshake = time.Now()

	for _, field := range regexp.MustCompile(`(?m)^\s*"(\w+)":`).FindAllStringSubmatch(printed(t, status.Printer{Format: output.FormatJSON}, report), -1) {
		assert.Regexp(t, "[`.]"+field[1]+"[`\\[]", string(manual))
	}
}

// Scripts rely on this form: fields may be added to the file, never changed or removed.
func TestJSONKeepsItsForm(t *testing.T) {
	t.Parallel()

	want, err := os.ReadFile(filepath.Join("testdata", "report.json"))
	require.NoError(t, err)

	report := troubled(t)
	got := printed(t, status.Printer{Format: output.FormatJSON}, report)
	prose := regexp.MustCompile(`"(message|cure)": ".*"`)
	assert.JSONEq(t, string(want), prose.ReplaceAllString(got, `"$1": "for people"`))

	fromYAML, err := yaml.YAMLToJSON([]byte(printed(t, status.Printer{Format: output.FormatYAML}, report)))
	require.NoError(t, err)
	assert.JSONEq(t, got, string(fromYAML))

	assert.JSONEq(t, `{"version": 1, "machines": [], "notices": [], "apiServers": []}`,
		printed(t, status.Printer{Format: output.FormatJSON}, newFixture(t).read(status.Query{})))
}

func TestColourChangesNothingElse(t *testing.T) {
	t.Parallel()

	report := troubled(t)

	for _, detail := range []bool{false, true} {
		coloured := printed(t, status.Printer{Format: output.FormatTable, Detail: detail, Colour: true}, report)
		assert.Contains(t, coloured, "\x1b[31mbroken")
		assert.Equal(t, printed(t, status.Printer{Format: output.FormatTable, Detail: detail}, report), regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""))
	}
}

func TestAWatchPrintsChangesOnly(t *testing.T) {
	t.Parallel()

	a, b := machineWith("a", "set", status.StateReady, "oooooooo"), machineWith("b", "set", status.StateBroken, "oooooooo")
	healed := machineWith("b", "set", status.StateReady, "oooooooo")
	series := []status.Report{{Machines: []status.Machine{a, b}}, {Machines: []status.Machine{a, b}}, {Machines: []status.Machine{a, healed}}, {Machines: []status.Machine{healed}}}

	var rows []string

	for line := range strings.Lines(printed(t, status.Printer{Format: output.FormatTable, Stream: true}, series...)) {
		rows = append(rows, strings.Fields(line)[0]+" "+strings.Fields(line)[3])
	}

	assert.Equal(t, []string{"MACHINE STATE", "a ready", "b broken", "b ready", "a gone"}, rows)

	lines := strings.Split(strings.TrimSpace(printed(t, status.Printer{Format: output.FormatJSON, Stream: true}, series...)), "\n")
	require.Len(t, lines, 3)
	assert.True(t, json.Valid([]byte(lines[2])))
	assert.Equal(t, 3, strings.Count(printed(t, status.Printer{Format: output.FormatYAML, Stream: true}, series...), "---\n"))
}

func TestTextFromOutsideCannotDriveATerminal(t *testing.T) {
	t.Parallel()

	const text = "be\x1b[2Jfore\r\n\u009b\u202e\x07%safter"

	f := newFixture(t)
	peer := worker("prod", "peer")
	peer.Hostname, peer.Firewalled = text, true

	f.patch("500-kubespan", legacyOn, "omni.sidero.dev/cluster", "prod")
	f.join(peer, f.expose("prod", "cp", func(spec *resources.KubeSpanExposureSpec) {
		spec.Pool, spec.Service, spec.MachineSet = text, text, text
		spec.Links[3] = resources.Link{Name: resources.LinkAddress, State: resources.LinkBroken, Condition: resources.Condition{Reason: text, Message: text, Cure: text}}
		spec.Warnings = []resources.Condition{spec.Links[3].Condition}
	}))

	report := f.read(status.Query{})
	outputs := []string{output.PrintableError(errors.New(text)).Error()}

	for _, printer := range []status.Printer{{Format: output.FormatTable}, {Format: output.FormatTable, Detail: true}, {Format: output.FormatJSON}, {Format: output.FormatYAML}} {
		outputs = append(outputs, printed(t, printer, report))
	}

	for _, output := range outputs {
		assert.Contains(t, output, "be[2Jfore  %safter")
		assert.False(t, strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), output)
	}
}
