// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status_test

import (
	"net/netip"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAPIServersOfTheChosenMachinesAreShown(t *testing.T) {
	t.Parallel()

	const text = "be\x1b[2Jfore\u202e"

	f := newFixture(t)
	f.expose("prod", "cp-1")
	f.expose("test", "cp-2")

	endpoint := resources.NewAPIServerEndpoint(f.Provider, "prod-control-planes")
	*endpoint.TypedSpec() = resources.APIServerEndpointSpec{
		Phase: resources.APIServerServing, Reason: resources.ReasonCertificateNotPatched, Endpoints: []string{"203.0.113.11:6443", text}, Service: text,
		Backends: []resources.APIServerBackend{
			{MachineRequest: "cp-1", Address: netip.MustParseAddr("10.42.0.7"), Serving: true},
			{MachineRequest: text, Address: netip.MustParseAddr("fd00::1").WithZone(text), Probe: text},
		},
		Warnings:    []resources.Condition{resources.ReasonCertificateNotPatched.Because("%s", text)},
		ManualPatch: "cluster:\n  " + text + "\n",
	}
	require.NoError(t, f.State.Create(t.Context(), endpoint))

	for query, want := range map[status.Query]int{{}: 1, {Machine: "cp-1"}: 1, {Machine: "cp-2"}: 0, {MachineSet: "test-control-planes"}: 0} {
		assert.Len(t, f.read(query).APIServers, want, query)
	}

	report := f.read(status.Query{})
	table := printed(t, status.Printer{Format: output.FormatTable}, report)
	assert.Regexp(t, `prod-control-planes +203.0.113.11:6443,\S+ +Serving +1/2 +CertificateNotPatched`, table)
	assert.Contains(t, table, "    cluster:\n      be[2Jfore\n")

	for _, output := range []string{table, printed(t, status.Printer{Format: output.FormatJSON}, report)} {
		assert.False(t, strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), output)
	}

	fewer := report
	fewer.Machines = report.Machines[:1]
	assert.Equal(t, 1, strings.Count(printed(t, status.Printer{Format: output.FormatTable, Stream: true}, report, fewer), "API SERVERS OF"))
}
