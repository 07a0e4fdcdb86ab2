// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	talos "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type metal struct{}

func (metal) String() string        { return "metal" }
func (metal) RequiresInstall() bool { return true }
func (metal) InContainer() bool     { return false }

// firstPatch returns the patch of a new machine that hides its addresses, and what Omni gives that machine in maintenance mode.
func firstPatch(t *testing.T, chooser Chooser, m Machine) (hides bool, inMaintenance *container.Container) {
	t.Helper()

	announcer := Announcer{Machine: m, Guest: chooser.Guest(m), Unconfigured: true}
	announcer.Setup, _ = chooser.Choose(m)
	announcer.Claim.Settings = resources.Settings{Hairpin: true, Selector: map[string]string{"vm": "a"}}
	announcer.Claim.Announcement = ChooseAnnouncement(chooser.cfg, announcer)

	patch, version, _ := MachinePatch(chooser.cfg, announcer, endpoints)
	patch.DirectNetworks = onlyIf(version.KnowsRoutingRules(), []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")})

	data, err := patch.Encode(version)
	require.NoError(t, err)

	loaded, err := configloader.NewFromBytes(data)
	require.NoError(t, err)

	inMaintenance, err = container.New(slices.DeleteFunc(loaded.Documents(), func(document talos.Document) bool {
		return document.Kind() == v1alpha1.Version
	})...)
	require.NoError(t, err)

	return patch.HideLocalEndpoints, inMaintenance
}

func TestAFirstPatchHidesAndIsValidWithoutV1Alpha1(t *testing.T) {
	t.Parallel()

	for _, version := range []string{"1.13.3", "1.14.0"} {
		for _, enable := range []config.Enable{config.EnableLegacy, config.EnableDocument} {
			cfg := config.KubeSpan{Enable: enable, MTU: 1320}
			f := newFixture(slices.Concat(newCluster(), newRequest("a", version))...)
			f.enable = enable

			withKey := f.chooser()
			withKey.cfg = cfg

			machine := hosted("a")
			machine.TalosVersion = version

			for key, chooser := range map[string]Chooser{"operator": withKey, "provider": WithoutOperator(cfg)} {
				hides, applied := firstPatch(t, chooser, machine)
				assert.True(t, hides, "%s %s %s", version, enable, key)

				_, err := applied.Validate(metal{})
				require.NoError(t, err)

				// Our machinery lacks the check of 1.14, which refuses just this where there is no discovery.
				enabled := applied.NetworkKubeSpanConfig() != nil && applied.NetworkKubeSpanConfig().Enabled()
				assert.Equal(t, version == "1.13.3" && enable == config.EnableDocument, enabled, "%s %s %s", version, enable, key)
			}
		}
	}
}

func TestAMachineEnablesItselfOnceItHasAConfig(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.14.0"))...)
	machine := hosted("a")
	machine.TalosVersion = "1.14.0"

	for _, step := range []struct {
		name, version        string
		want                 resources.EnabledBy
		maintenance, enables bool
	}{
		{name: "Omni has not heard from it", want: resources.EnabledByWithheld},
		{name: "an earlier release's patch hangs its install", version: "v1.14.0", maintenance: true, enables: true, want: resources.EnabledByWithheld},
		{name: "configured", version: "v1.14.0", want: resources.EnabledByMachine},
		{name: "its status is lost", enables: true, want: resources.EnabledByMachine},
	} {
		status := omni.NewMachineStatus("uuid-a")
		status.TypedSpec().Value.TalosVersion, status.TypedSpec().Value.Maintenance = step.version, step.maintenance

		f.woken = nil
		f.send(state.Updated, status)
		assert.Equal(t, step.version != "" || step.enables, slices.Contains(f.woken, "a"), step.name)

		machine.HasPatch, machine.Patch = true, enabling(document)
		machine.Patch.Enable = step.enables

		setup, warnings := f.choose(machine)
		assert.Equal(t, inProd(document, step.want), setup, step.name)
		assert.Empty(t, warnings, step.name)
	}
}

func TestTheProviderKeyCannotTellThatMaintenanceIsOver(t *testing.T) {
	t.Parallel()

	var (
		withheld = Setup{Form: document, EnabledBy: resources.EnabledByWithheld}
		waiting  = Machine{HasPatch: true, Announced: true, Recorded: withheld}
	)

	for name, test := range map[string]struct {
		machine Machine
		enable  config.Enable
		want    Setup
		warning resources.Reason
	}{
		"a new machine":              {enable: config.EnableDocument, want: withheld, warning: notEnabled},
		"one that takes its set's":   {machine: Machine{SetSetup: byMachine(document)}, enable: config.EnableAuto, want: withheld, warning: notEnabled},
		"later":                      {machine: waiting, enable: config.EnableDocument, want: withheld, warning: notEnabled},
		"never silences it":          {machine: waiting, enable: config.EnableNever, want: withheld},
		"the config can still move":  {machine: waiting, enable: config.EnableLegacy, want: byMachine(legacy)},
		"nothing is turned off":      {machine: Machine{HasPatch: true, Patch: enabling(document)}, enable: config.EnableDocument, want: byMachine(document)},
		"nor when its patch is lost": {machine: Machine{Announced: true, Recorded: byMachine(document)}, enable: config.EnableDocument, want: byMachine(document)},
	} {
		test.machine.TalosVersion = "1.14.0"

		setup, warnings := WithoutOperator(config.KubeSpan{Enable: test.enable}).Choose(test.machine)
		assert.Equal(t, test.want, setup, name)
		assert.Equal(t, test.warning, reasonOf(warnings), name)
	}
}
