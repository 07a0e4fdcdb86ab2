// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var (
	twoEndpoints = []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000"), netip.MustParseAddrPort("[2001:db8::10]:52000")}
	twoNetworks  = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:10:244::/56")}
)

type cloudMode struct{}

func (cloudMode) String() string        { return "cloud" }
func (cloudMode) RequiresInstall() bool { return false }
func (cloudMode) InContainer() bool     { return false }

func generatedConfig(t *testing.T, minor int) config.Provider {
	t.Helper()

	input, err := generate.NewInput("test", "https://192.0.2.1:6443", constants.DefaultKubernetesVersion,
		generate.WithVersionContract(&config.VersionContract{Major: 1, Minor: minor}), generate.WithClusterDiscovery(true))
	require.NoError(t, err)

	base, err := input.Config(machine.TypeControlPlane)
	require.NoError(t, err)

	return base
}

func TestEachFormGivesAValidConfigThatSaysWhatWeMeant(t *testing.T) {
	t.Parallel()

	for _, minor := range []int{8, 12, 13} {
		base, version := generatedConfig(t, minor), talosconfig.Version{Major: 1, Minor: uint64(minor)}

		for _, patch := range []talosconfig.Patch{
			{Endpoints: twoEndpoints},
			{Endpoints: twoEndpoints, Form: resources.FormLegacy, Enable: true},
			{Endpoints: twoEndpoints, Form: resources.FormLegacy, Enable: true, MTU: 1320, HideLocalEndpoints: true},
			{Form: resources.FormLegacy, Enable: true},
			{Endpoints: twoEndpoints, Form: resources.FormDocument, Enable: true},
			{Endpoints: twoEndpoints, Form: resources.FormDocument, Enable: true, MTU: 1320, HideLocalEndpoints: true},
			{Endpoints: twoEndpoints, Form: resources.FormDocument, HideLocalEndpoints: true},
			{Endpoints: twoEndpoints, Form: resources.FormLegacy, Enable: true, DirectNetworks: twoNetworks},
		} {
			if !version.Knows(patch.Form) || (patch.DirectNetworks != nil && !version.KnowsRoutingRules()) {
				continue
			}

			t.Run(fmt.Sprintf("%s %+v", version, patch), func(t *testing.T) {
				data, err := patch.Encode(version)
				require.NoError(t, err)

				loaded, err := configpatcher.LoadPatch(data)
				require.NoError(t, err)

				output, err := configpatcher.Apply(configpatcher.WithConfig(base), []configpatcher.Patch{loaded})
				require.NoError(t, err)

				merged, err := output.Config()
				require.NoError(t, err)

				_, err = merged.Validate(cloudMode{})
				require.NoError(t, err)

				assert.Equal(t, patch.Endpoints, merged.KubespanConfig().ExtraAnnouncedEndpoints())

				require.Len(t, merged.NetworkRoutingRuleConfigs(), len(patch.DirectNetworks))

				for i, rule := range merged.NetworkRoutingRuleConfigs() {
					assert.Equal(t, patch.DirectNetworks[i], rule.Dst().ValueOrZero())
					assert.Equal(t, nethelpers.TableMain, rule.Table())
					assert.Less(t, rule.Priority(), uint32(constants.KubeSpanDefaultRulePriority))
				}

				if kubeSpan := merged.NetworkKubeSpanConfig(); patch.Form == resources.FormUnknown {
					assert.Nil(t, kubeSpan)
				} else {
					assert.Equal(t, patch.Enable, kubeSpan.Enabled())
					assert.Equal(t, patch.MTU == 1320, kubeSpan.MTU() == 1320)
					assert.Equal(t, patch.HideLocalEndpoints, kubeSpan.Filters() != nil && len(kubeSpan.Filters().Endpoints()) == 2)
					assert.False(t, kubeSpan.AdvertiseKubernetesNetworks())
				}

				decoded, err := talosconfig.Parse(data)
				require.NoError(t, err)
				assert.Equal(t, patch, decoded.Patch)
			})
		}
	}
}

// Machinery's validation accepts any document on any version, so this goes by the releases that introduced them.
func TestNoVersionGetsADocumentThatItDoesNotKnow(t *testing.T) {
	t.Parallel()

	since := map[string]uint64{"v1alpha1": 0, "KubeSpanEndpointsConfig": 8, "KubeSpanConfig": 13, "RoutingRuleConfig": 13}
	sent := map[string]int{}

	for minor := uint64(6); minor <= 15; minor++ {
		for _, patch := range []talosconfig.Patch{
			{}, {Form: resources.FormLegacy, Enable: true}, {Form: resources.FormDocument, Enable: true}, {DirectNetworks: twoNetworks[:1]},
		} {
			patch.Endpoints = twoEndpoints

			data, err := patch.Encode(talosconfig.Version{Major: 1, Minor: minor})
			if err != nil {
				continue
			}

			loaded, err := configloader.NewFromBytes(data)
			require.NoError(t, err)

			for _, document := range loaded.Documents() {
				require.Contains(t, since, document.Kind())
				assert.GreaterOrEqual(t, minor, since[document.Kind()], document.Kind())

				sent[document.Kind()]++
			}
		}
	}

	assert.Equal(t, map[string]int{"v1alpha1": 8, "KubeSpanEndpointsConfig": 22, "KubeSpanConfig": 3, "RoutingRuleConfig": 3}, sent, "every version that knows one gets it")
}

func TestPatchesThatWouldHarmAreRefused(t *testing.T) {
	t.Parallel()

	at := func(endpoint string) talosconfig.Patch {
		return talosconfig.Patch{Endpoints: []netip.AddrPort{netip.MustParseAddrPort(endpoint)}}
	}

	for _, test := range []struct {
		want  string
		patch talosconfig.Patch
	}{
		{"empty", talosconfig.Patch{Form: resources.FormLegacy}},
		{"minimum of 1280", talosconfig.Patch{Form: resources.FormLegacy, MTU: 1200}},
		{"no form", talosconfig.Patch{Enable: true}},
		{"with none", talosconfig.Patch{Form: resources.FormLegacy, HideLocalEndpoints: true}},
		{"more than the 64", talosconfig.Patch{Endpoints: make([]netip.AddrPort, 65)}},
		{"no peer", at("127.0.0.1:52000")},
		{"no peer", at("0.0.0.0:52000")},
		{"no peer", at("[fe80::1]:52000")},
		{"no peer", at("203.0.113.10:0")},
	} {
		_, err := test.patch.Encode(talosconfig.Version{Major: 1, Minor: 13})
		assert.ErrorContains(t, err, test.want)
	}
}

func TestMatchesIgnoresLayoutOnly(t *testing.T) {
	t.Parallel()

	patch := talosconfig.Patch{Endpoints: twoEndpoints[:1]}
	same := "{kind: KubeSpanEndpointsConfig, apiVersion: v1alpha1, extraAnnouncedEndpoints: ['203.0.113.10:52000']}\n"

	assert.True(t, patch.Matches([]byte(same)))
	assert.False(t, patch.Matches([]byte(same+"---\nmachine: {install: {wipe: true}}\n")))
	assert.False(t, patch.Matches([]byte("machine: [nonsense")))
	assert.False(t, patch.Matches(nil))
}
