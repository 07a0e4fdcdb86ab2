// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAControllerThatIsDownVouchesForNoLink(t *testing.T) {
	t.Parallel()

	f := newFixture(t)

	status := resources.NewControllerStatus(f.Provider)
	status.TypedSpec().Stopped = true

	require.NoError(t, f.Provider.Register())
	require.NoError(t, f.State.Create(t.Context(), status))
	require.NoError(t, f.State.Create(t.Context(), infra.NewProviderStatus(string(f.Provider))))

	for _, provider := range []resources.Provider{"", f.Provider} {
		notices := f.read(report.Query{Provider: provider}).Notices
		require.Len(t, notices, 1, "with no machine")
		assert.Equal(t, resources.ReasonControllerDown, notices[0].Reason)
		assert.Equal(t, f.Provider, notices[0].Provider)
	}

	f.join(f.expose("prod", "a"), f.expose("prod", "b"))

	m := f.machine("a")
	for _, link := range m.Links[:6] {
		assert.Equal(t, resources.LinkUnknown, link.State, link.Name)
		assert.Equal(t, resources.ReasonControllerDown, link.Reason, link.Name)
	}

	assert.Equal(t, resources.LinkOK, m.LinkNamed(resources.LinkPatchApplied).State)
	assert.Equal(t, report.StateReady, m.State, "its tunnel is seen to be up")

	m = f.read(report.Query{Machine: "a", SkipPeers: true}).Machines[0]
	assert.Equal(t, report.StateUnknown, m.State)
	assert.Equal(t, resources.ReasonControllerDown, m.Reason)
}

func TestAQueryForACluster(t *testing.T) {
	t.Parallel()

	f := newFixture(t)

	guest := f.expose("spare", "joined")
	guest.Cluster = "prod"

	f.join(guest)
	f.expose("prod", "named")
	f.expose("prod-eu", "similar")
	f.expose("odd", "recorded", func(spec *resources.KubeSpanExposureSpec) { spec.Cluster = "prod" })

	ids := func(got report.Report) []string {
		return xslices.Map(got.Machines, func(m report.Machine) string { return m.ID })
	}

	assert.ElementsMatch(t, []string{"joined", "named", "recorded"}, ids(f.read(report.Query{Cluster: "prod"})))
	assert.Empty(t, ids(f.read(report.Query{Cluster: "spare"})))

	f.reader = f.ProviderKey
	assert.ElementsMatch(t, []string{"named", "recorded"}, ids(f.read(report.Query{Provider: f.Provider, Cluster: "prod"})))
}
