// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	discoveryOff = "cluster: {discovery: {enabled: false}}"
	discoveryOn  = "cluster: {discovery: {enabled: true}}"
	blockIngress = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n"
	usersFilter  = "machine: {network: {kubespan: {filters: {endpoints: ['!10.0.0.0/8']}}}}"
)

// exposedWith returns a cluster in which the machine a has an endpoint.
func exposedWith(more ...resource.Resource) *fixture {
	return newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"), []resource.Resource{newExposure(none)}, more)...)
}

func TestNothingIsEnabledWhereDiscoveryIsOff(t *testing.T) {
	t.Parallel()

	const withheld, itself = resources.EnabledByWithheld, resources.EnabledByMachine

	off := func(labels ...string) resource.Resource {
		return usersConfigPatch(t, "300-off", discoveryOff, labels...)
	}

	for name, test := range map[string]struct {
		patches []resource.Resource
		want    resources.EnabledBy
	}{
		"in the cluster":      {[]resource.Resource{off()}, withheld},
		"in its set":          {[]resource.Resource{off(omni.LabelMachineSet, "hosted")}, withheld},
		"on the machine":      {[]resource.Resource{off(omni.LabelMachine, "uuid-a")}, withheld},
		"by its provider":     {[]resource.Resource{withText(t, labelled(infra.NewConfigPatchRequest("300-off"), omni.LabelMachineRequest, "a"), discoveryOff)}, withheld},
		"for the workers":     {[]resource.Resource{off(omni.LabelMachineSet, "workers")}, itself},
		"but for the machine": {[]resource.Resource{off(), usersConfigPatch(t, "100", discoveryOn, omni.LabelClusterMachine, "uuid-a")}, itself},
	} {
		f := exposedWith(test.patches...)

		setup, warnings := f.choose(hosted("a"))
		assert.Equal(t, inProd(document, test.want), setup, name)
		assert.Zero(t, f.clusterPatch(), name)
		require.Len(t, warnings, 1, name)
		assert.Equal(t, undiscoverable, warnings[0].Reason, name)
		assert.Contains(t, warnings[0].Message, "the patch 300-off turns discovery off", name)

		f.woken = nil
		f.send(state.Destroyed, test.patches[0])
		assert.Contains(t, f.woken, "a", name)

		_, warnings = f.choose(hosted("a"))
		assert.Empty(t, warnings, name)
		assert.True(t, f.clusterPatch().Enable, name)
	}
}

func TestADisabledPatchSaysNothing(t *testing.T) {
	t.Parallel()

	patch := usersConfigPatch(t, "500", strings.Join([]string{usersFilter, discoveryOff, blockIngress}, "\n---\n"), omnistate.LabelDisabled, "false")
	f := exposedWith(patch)

	assert.Zero(t, f.stateFor(hosted("a")).Applying)
	assert.Equal(t, document, f.clusterPatch().Form)

	f.woken = nil

	patch.Metadata().Labels().Delete(omnistate.LabelDisabled)
	f.send(state.Updated, patch)
	assert.Contains(t, f.woken, "a")
	assert.Equal(t, legacy, f.stateFor(hosted("a")).Plan.Form)
}

func TestNoMachineCountsOnOurPatchWhileItIsDisabled(t *testing.T) {
	t.Parallel()

	f := exposedWith(labelled(ourClusterPatch(t, documentOn), omnistate.LabelDisabled, ""))

	setup, warnings := f.choose(hosted("a"))
	assert.Equal(t, inProd(document, resources.EnabledByMachine), setup)
	assert.Equal(t, resources.ReasonClusterPatchFailed, reasonOf(warnings))

	write, err := ClusterPatchWrite(provider, f.published("prod"), auto)
	require.NoError(t, err)
	assert.Zero(t, write, "the label is left alone")
}

func TestAClosedFirewallIsNamedWithThePatchThatOpensIt(t *testing.T) {
	t.Parallel()

	f := exposedWith(usersConfigPatch(t, "200-elsewhere", blockIngress, omni.LabelMachineSet, "workers"))

	_, warnings := f.choose(hosted("a"))
	assert.Empty(t, warnings)

	f.woken = nil
	f.send(state.Created, usersConfigPatch(t, "200-firewall", blockIngress))
	assert.Contains(t, f.woken, "a")

	_, warnings = f.choose(hosted("a"))
	require.Equal(t, resources.ReasonFirewallClosed, reasonOf(warnings))
	assert.Contains(t, warnings[0].Message, "the patch 200-firewall")

	machine := hosted("a")
	machine.HasPatch, machine.Warnings = true, warnings

	_, disconnected := WithOperator(auto).Choose(machine)
	assert.Equal(t, warnings, disconnected)

	_, cure, _ := strings.Cut(warnings[0].Cure, "\n")
	f.send(state.Created, usersConfigPatch(t, "201-cure", cure))

	_, warnings = f.choose(machine)
	assert.Empty(t, warnings)
}

func TestAGuestIsWhatTheUsersPatchesMakeOfIt(t *testing.T) {
	t.Parallel()

	ours := labelled(infra.NewConfigPatchRequest(provider.PatchID("a")),
		omni.LabelInfraProviderID, string(provider), omni.LabelMachineRequest, "a", resources.LabelMachineRequest, "a")
	require.NoError(t, ours.Metadata().SetOwner(provider.PatchRequestOwner()))

	f := exposedWith(withText(t, ours, usersFilter), usersConfigPatch(t, "100", usersFilter, omni.LabelMachineSet, "workers"))
	assert.Equal(t, Guest{Talos: newTalos, Subnets: talosconfig.DefaultSubnets()}, f.chooser().Guest(hosted("a")))
	assert.Equal(t, talosconfig.FormsOf(legacy), f.published("prod").Hiding)

	f.send(state.Created,
		usersConfigPatch(t, "900", "cluster: {network: {podSubnets: [10.1.0.0/16], serviceSubnets: [10.2.0.0/16]}}"),
		usersConfigPatch(t, "200", "cluster: {network: {serviceSubnets: [10.3.0.0/16]}}", omni.LabelMachineSet, "hosted"),
		usersConfigPatch(t, "300", usersFilter, omni.LabelMachine, "uuid-a"))

	subnets := talosconfig.Subnets{Pods: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, Services: []netip.Prefix{netip.MustParsePrefix("10.3.0.0/16")}}
	assert.Equal(t, Guest{Talos: newTalos, Subnets: subnets, FiltersEndpoints: true}, f.chooser().Guest(hosted("a")))
}
