// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func printed(t *testing.T, p printer, reports ...report.Report) string {
	t.Helper()

	var out strings.Builder

	p.out = &out

	for _, next := range reports {
		require.NoError(t, p.print(next))
	}

	return out.String()
}

func testdata(t *testing.T, name string) string {
	t.Helper()

	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)

	return string(data)
}

// troubled has a machine whose peer is down and whose subnets overlap, a notice, and an API server endpoint.
func troubled(t *testing.T) (all report.Report) {
	t.Helper()

	require.NoError(t, json.Unmarshal([]byte(testdata(t, "report.json")), &all))

	return all
}

func TestFormsForPeople(t *testing.T) {
	t.Parallel()

	for file, detail := range map[string]bool{"table.txt": false, "chain.txt": true} {
		assert.Equal(t, testdata(t, file), printed(t, printer{format: output.FormatTable, detail: detail}, troubled(t)))

		coloured := printed(t, printer{format: output.FormatTable, detail: detail, colour: true}, troubled(t))
		assert.Contains(t, coloured, "\x1b[31mbroken")
		assert.Equal(t, testdata(t, file), regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""), "colour changes nothing else")
	}
}

func TestACauseCountsAMachineOnce(t *testing.T) {
	t.Parallel()

	all := troubled(t)
	all.Machines = slices.DeleteFunc(all.Machines, func(m report.Machine) bool { return m.State != report.StateBroken })[:1]

	m := &all.Machines[0]
	m.Warnings = []report.Warning{{Condition: m.LinkNamed(m.Link).Condition}}

	assert.Contains(t, printed(t, printer{format: output.FormatTable}, all), "\n"+string(m.Reason)+": "+m.ID+"\n")
}

func TestEachCauseIsSaidOnceWithACount(t *testing.T) {
	t.Parallel()

	var all report.Report

	for i := range 900 {
		set := fmt.Sprintf("c%d-control-planes", i/3)
		m := machineWith(fmt.Sprintf("%s-x%d", set, i), set, report.StateBroken, "oob.....")
		m.Link, m.Reason = resources.LinkService, resources.ReasonServiceRejected
		m.LinkNamed(m.Link).Condition = m.Reason.Because(`services "kubespan-%s" is forbidden: port %d of %s exceeds the quota`, m.ID, 52000+i, set)

		if i == 500 {
			m.LinkNamed(m.Link).Message = "a webhook says no"
		}

		all.Machines = append(all.Machines, m)
		all.Notices = append(all.Notices, report.Notice{
			Warning: report.Warning{Condition: report.ReasonOwnAddressesAnnounced.Because("%s has 10.42.0.%d", m.ID, i%200)}, Machines: []string{m.ID},
		})

		if i%3 == 0 {
			all.APIServers = append(all.APIServers, report.APIServer{
				MachineSet: set,
				Problems:   []report.Warning{{Condition: resources.ReasonWaitingForAddress.Because("the Service apiserver-%s has no address", set)}},
				Warnings:   []report.Warning{{Condition: resources.ReasonCertificateNotPatched.Because("it is too old"), Patch: "certSANs: " + set}},
			})
		}
	}

	text := printed(t, printer{format: output.FormatTable}, all)

	assert.Less(t, strings.Count(text, "\n"), 900+300+50)
	assert.Contains(t, text, "\nServiceRejected: 899 machines, such as c0-control-planes-x0\n")
	assert.Contains(t, text, "\nServiceRejected: c166-control-planes-x500\n  Cause: a webhook says no\n")
	assert.Contains(t, text, "\nOwnAddressesAnnounced: 900 machines, such as")
	assert.Regexp(t, `\nWaitingForAddress: the API servers of .* and 297 more\n`, text)
	assert.Regexp(t, `\nCertificateNotPatched: the API servers of c3-.* and 294 more\n  Their causes differ`, text)
}

func TestAControllerThatIsDownShowsWithoutMachines(t *testing.T) {
	t.Parallel()

	down := report.Notice{Warning: report.Warning{Condition: resources.ReasonControllerDown.Because("it stopped")}, Provider: "vms"}

	assert.Contains(t, printed(t, printer{format: output.FormatTable}, report.Report{Notices: []report.Notice{down}}),
		"No machine requests.\n\nControllerDown: the provider vms\n  Cause: it stopped\n")
}

func TestFormsForScripts(t *testing.T) {
	t.Parallel()

	assert.Equal(t, testdata(t, "report.json"), printed(t, printer{format: output.FormatJSON}, troubled(t)))

	fromYAML, err := yaml.YAMLToJSON([]byte(printed(t, printer{format: output.FormatYAML}, troubled(t))))
	require.NoError(t, err)
	assert.JSONEq(t, testdata(t, "report.json"), string(fromYAML))
}

func TestAWatchPrintsChangesOnly(t *testing.T) {
	t.Parallel()

	a, b := report.Machine{ID: "a", State: report.StateReady}, report.Machine{ID: "b", State: report.StateBroken}
	healed := report.Machine{ID: "b", State: report.StateReady}

	var series []report.Report

	for _, machines := range [][]report.Machine{{a, b}, {a, b}, {a, healed}, {healed}} {
		series = append(series, report.Report{Machines: machines, APIServers: []report.APIServer{{MachineSet: "set", Phase: "Pending"}}})
	}

	assert.Equal(t, `MACHINE   POOL   ENDPOINT   MODE   STATE    LINK   REASON   PEERS   WARNINGS
a         -      -          -      ready    -      -        -       -
b         -      -          -      broken   -      -        -       -

API SERVERS OF   ENDPOINT   PHASE     SERVING   REASON
set              -          Pending   0/0       -

MACHINE   POOL   ENDPOINT   MODE   STATE   LINK   REASON   PEERS   WARNINGS
b         -      -          -      ready   -      -        -       -
a         -      -          -      gone    -      -        -       -
`, printed(t, printer{format: output.FormatTable, stream: true}, series...))

	lines := strings.Split(strings.TrimSpace(printed(t, printer{format: output.FormatJSON, stream: true}, series...)), "\n")
	require.Len(t, lines, 3)
	assert.True(t, json.Valid([]byte(lines[2])))
	assert.Equal(t, 3, strings.Count(printed(t, printer{format: output.FormatYAML, stream: true}, series...), "---\n"))
}
