// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestParseSkipsWhatANewerTalosAdds(t *testing.T) {
	t.Parallel()

	config, err := talosconfig.Parse([]byte(`
kind: FutureConfig
machine: text
enabled: [1]
---
---
kind: KubeSpanConfig
enabled: true
future: 1
---
kind: KubeNetworkConfig
podSubnets: [10.42.0.0/16]
---
cluster: {network: {cni: {name: none}}}
`))
	require.NoError(t, err)

	assert.Equal(t, talosconfig.Patch{Form: resources.FormDocument, Enable: true}, config.Patch)
	assert.Equal(t, talosconfig.Subnets{
		Pods: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}, Services: talosconfig.DefaultSubnets().Services, InDocument: true,
	}, config.Subnets)
}

// A patch that is taken for one that enables nothing would be removed unasked.
func TestDecodeRefusesWhatItCannotBeSureOf(t *testing.T) {
	t.Parallel()

	for _, text := range []string{
		"machine: [",
		"machine: [nonsense]",
		"machine: {network: {kubespan: {enabled: [true]}}}",
		"kind: KubeSpanConfig\nenabled: {}\n---\nmachine: {}",
		"kind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [nowhere]",
		"- {op: add, path: /machine, value: {network: {kubespan: {enabled: true}}}}",
	} {
		_, err := talosconfig.Parse([]byte(text))
		assert.Error(t, err, text)
	}
}
