// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestDiscoveryThatIsOffIsNamedAndNoEnablingPatchAdvised(t *testing.T) {
	t.Parallel()

	for reason, edit := range map[resources.Reason]func(*resources.KubeSpanExposureSpec){
		resources.ReasonConfigRejected: func(*resources.KubeSpanExposureSpec) {},
		resources.ReasonKubeSpanOff:    onlyAnnounces,
	} {
		f := newFixture(t)

		f.patch("400-discovery", "cluster: {discovery: {enabled: false}}", omni.LabelCluster, "prod")
		f.join(f.expose("prod", "cp", edit), worker("prod", "worker-1"))

		got := f.read(report.Query{})
		link := got.Machines[0].LinkNamed(resources.LinkPatchApplied)

		assert.Equal(t, reason, link.Reason)
		assert.Contains(t, link.Message, "KubeSpan needs discovery, which a patch turns off")
		assert.Contains(t, link.Cure, "Turn discovery on")
		assert.Empty(t, got.Notices)
	}
}

func TestAClosedFirewallIsToldOnceWithThePatchThatOpensIt(t *testing.T) {
	t.Parallel()

	f := newFixture(t)

	recorded := resources.ReasonFirewallClosed.Because("the patch 400-firewall closes it")
	recorded.Cure = "Add this.\n" + talosconfig.FirewallPatch(nil)

	f.patch("400-firewall", "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n", omni.LabelCluster, "prod")

	unwarned := f.expose("prod", "a")
	f.join(unwarned, f.expose("prod", "b", func(spec *resources.KubeSpanExposureSpec) { spec.Warnings = []resources.Condition{recorded} }))

	machines := f.read(report.Query{}).Machines

	for _, m := range machines {
		require.Len(t, m.Warnings, 1, m.ID)
		assert.Equal(t, resources.ReasonFirewallClosed, m.Warnings[0].Reason)
		assert.Equal(t, talosconfig.FirewallPatch(nil), m.Warnings[0].Patch)
	}

	assert.Equal(t, "Add this.", machines[1].Warnings[0].Cure)

	f.patch("401-kubespan", machines[0].Warnings[0].Patch, omni.LabelCluster, "prod")
	f.join(unwarned)
	assert.Empty(t, f.machine("a").Warnings)
}
