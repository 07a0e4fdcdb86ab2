// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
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

	for query, want := range map[report.Query]int{{}: 1, {Machine: "cp-1"}: 1, {Machine: "cp-2"}: 0, {MachineSet: "test-control-planes"}: 0} {
		assert.Len(t, f.read(query).APIServers, want, query)
	}

	server := f.read(report.Query{}).APIServers[0]
	assert.Equal(t, []string{"203.0.113.11:6443", "be[2Jfore"}, server.Endpoints)
	assert.Equal(t, "cluster:\n  be[2Jfore\n", server.Warnings[0].Patch)
	assertPrintable(t, server)

	status := resources.NewControllerStatus(f.Provider)
	status.TypedSpec().Stopped = true
	require.NoError(t, f.State.Create(t.Context(), status))

	assert.Equal(t, resources.ReasonControllerDown, f.read(report.Query{}).APIServers[0].Warnings[0].Reason)
}
