// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

func networkOf(patches ...string) talosconfig.Network {
	var sum talosconfig.Network

	for _, patch := range patches {
		sum = sum.Then(talosconfig.Summarize([]byte(patch)).Network)
	}

	return sum
}

// merged returns the config that Talos makes of the patches.
func merged(t *testing.T, patches ...string) talosconfig.Config {
	t.Helper()

	loaded, err := configpatcher.LoadPatches(patches)
	require.NoError(t, err)

	output, err := configpatcher.Apply(configpatcher.WithBytes([]byte("version: v1alpha1\nmachine: {}\ncluster: {discovery: {enabled: true}}")), loaded)
	require.NoError(t, err)

	data, err := output.Bytes()
	require.NoError(t, err)

	config, err := talosconfig.Parse(data)
	require.NoError(t, err)

	return config
}

func TestTheFirewallIsReadAsTalosMergesIt(t *testing.T) {
	t.Parallel()

	const (
		action = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\n"
		block  = action + "ingress: block"
	)

	rule := func(protocol, ports, ingress string) string {
		return "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: mine\nportSelector: {protocol: " + protocol + ", ports: [" + ports + "]}\ningress: [" + ingress + "]"
	}

	some, cure := rule("udp", "53, 51000-52000", "{subnet: 10.0.0.0/8}"), talosconfig.FirewallPatch(nil)

	for want, cases := range map[talosconfig.Access][][]string{
		talosconfig.OpenToAll: {
			{}, {cure}, {block, cure}, {cure, block}, {block, some, cure}, {block, action + "$patch: delete"}, {rule("tcp", "51820", "{subnet: 10.0.0.0/8}")},
		},
		talosconfig.OpenToSome: {
			{some},
			{some, cure},
			{block + "\n---\n" + some},
			{block, rule("udp", "51820", "{subnet: 0.0.0.0/0, except: 10.0.0.0/8}")},
			{block, talosconfig.FirewallPatch([]netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")})},
		},
		talosconfig.Closed: {
			{block},
			{block, action + "ingress: accept"},
			{block, rule("tcp", "51820", "{subnet: 0.0.0.0/0}")},
			{block, rule("udp", "51821", "{subnet: 0.0.0.0/0}")},
			{block, rule("udp", "51820", "")},
			{rule("udp", "51820", "")},
		},
	} {
		for _, patches := range cases {
			assert.Equal(t, want, networkOf(patches...).Firewall.Access(), "the patches %q", patches)
			assert.Equal(t, want, merged(t, patches...).Firewall.Access(), "the config of %q", patches)
		}
	}
}

func TestTheFirewallPatchIsOneThatOmniAndTalosTake(t *testing.T) {
	t.Parallel()

	data := []byte(talosconfig.FirewallPatch(nil))
	require.NoError(t, omni.ValidateConfigPatch(data))

	config, err := configloader.NewFromBytes(data)
	require.NoError(t, err)

	rule := config.NetworkRules().Rules()[0]
	assert.Equal(t, [][2]uint16{{51820, 51820}}, rule.PortRanges())
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}, rule.Subnets())
}

func TestDiscoveryIsOffOnlyIfNoServiceIsLeft(t *testing.T) {
	t.Parallel()

	const (
		off        = "cluster: {discovery: {enabled: false}}"
		on         = "cluster: {discovery: {enabled: true}}"
		noRegistry = "cluster: {discovery: {registries: {service: {disabled: true}}}}"
		deleted    = "kind: DiscoveryServiceConfig\nname: default\n$patch: delete"
		own        = "kind: DiscoveryServiceConfig\nname: own\nendpoint: https://discovery.example.net"
	)

	v13, v14 := talosconfig.Version{Major: 1, Minor: 13}, talosconfig.Version{Major: 1, Minor: 14}

	for patches, want := range map[string]bool{
		"": false, on: false, off + "|" + on: false, own + "|" + deleted: false, deleted + "\n---\n" + own: false, "cluster: {discovery: {enabled: [false]}}": false,
		off: true, on + "|" + off + "|cluster: {discovery: {}}": true, "cluster: {discovery: {$patch: delete}}": true, deleted: true, noRegistry: true,
		"cluster: {network: {podSubnets: [none]}, discovery: {enabled: false}}": true,
	} {
		assert.Equal(t, want, networkOf(strings.Split(patches, "|")...).Discovery.IsOff(v14), patches)
	}

	assert.False(t, networkOf(noRegistry).Discovery.IsOff(v13))
	assert.True(t, merged(t, off).Discovery.IsOff(v13))
	assert.False(t, merged(t, off, on).Discovery.IsOff(v13))
}

func TestSubnetsAreReplacedAndFiltersAddUp(t *testing.T) {
	t.Parallel()

	patches := []string{
		"cluster: {network: {podSubnets: [10.1.0.0/16], serviceSubnets: [10.2.0.0/16, 'fd00:2::/112']}}",
		"machine: {network: {kubespan: {filters: {endpoints: ['!10.0.0.0/8']}}}}",
		"cluster: {network: {podSubnets: [10.3.0.0/16]}}",
	}

	assert.Equal(t, merged(t, patches...).Subnets, networkOf(patches...).Subnets())
	assert.Equal(t, talosconfig.DefaultSubnets(), networkOf().Subnets())
	assert.True(t, networkOf(patches...).FiltersEndpoints)
	assert.False(t, networkOf("kind: KubeSpanConfig\nfilters: {excludeAdvertisedNetworks: [10.0.0.0/8]}").FiltersEndpoints)
}
