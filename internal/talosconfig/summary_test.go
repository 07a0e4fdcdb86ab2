// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

func TestSummarize(t *testing.T) {
	t.Parallel()

	const (
		document     = "apiVersion: v1alpha1\nkind: KubeSpanConfig\n"
		deleteLegacy = "machine: {network: {kubespan: {$patch: delete}}}\n"
	)

	legacyForm, documentForm := talosconfig.Forms{Legacy: true}, talosconfig.Forms{Document: true}

	for text, want := range map[string]talosconfig.Summary{
		"":                                   {},
		"machine: [kubespan":                 {},
		"# kubespan\nmachine: {network: {}}": {},
		"machine: {network: {kubespan: }}":   {},
		"kind: KubeSpanEndpointsConfig":      {},
		"cluster: {inlineManifests: [{contents: 'kind: KubeSpanConfig'}]}": {},

		"machine: {network: {kubespan: {}}}":                                       {Forms: legacyForm},
		"machine: {network: {kubespan: {enabled: yes}}}":                           {Forms: legacyForm, Enabled: talosconfig.On},
		`{"machine": {"network": {"kubespan": {"enabled": false}}}}`:               {Forms: legacyForm, Enabled: talosconfig.Off},
		"\ufeffmachine:\r\n  network:\r\n    kubespan:\r\n      enabled: true\r\n": {Forms: legacyForm, Enabled: talosconfig.On},
		"x: &n {kubespan: {enabled: true}}\nmachine: {network: {<<: *n}}":          {Forms: legacyForm, Enabled: talosconfig.On},

		`machine: {network: {"kube\x73pan": {enabled: true}}}`:                                               {Forms: legacyForm, Enabled: talosconfig.On},
		"cluster: {network: {podSubnets: [none]}}\nmachine: {network: {kubespan: {mtu: [], enabled: true}}}": {Forms: legacyForm, Enabled: talosconfig.On},

		document: {Forms: documentForm},
		"---\n---\nkind: Other\nenabled: {a: b}\n---\n" + document + "enabled: false": {Forms: documentForm, Enabled: talosconfig.Off},
		"machine: {network: {kubespan: {}}}\n---\n" + document:                        {Forms: legacyForm.Union(documentForm)},

		deleteLegacy:                {Forms: legacyForm, Deletes: legacyForm, Enabled: talosconfig.Off},
		document + "$patch: delete": {Forms: documentForm, Deletes: documentForm, Enabled: talosconfig.Off},
		deleteLegacy + "---\n" + document + "enabled: true": {Forms: documentForm, Deletes: legacyForm, Enabled: talosconfig.On},

		"- {op: add, path: /machine/network/kubespan, value: {enabled: true}}":   {Forms: legacyForm, Enabled: talosconfig.On},
		"- {op: replace, path: /machine/network/kubespan/enabled, value: false}": {Forms: legacyForm, Enabled: talosconfig.Off},
		"- {op: add, path: /machine/network, value: {kubespan: {}}}":             {Forms: legacyForm},
		"- {op: add, path: /machine/network, value: {hostname: kubespan}}":       {},
	} {
		assert.Equal(t, want, talosconfig.Summarize([]byte(text)), text)
	}
}

// BenchmarkSummarize reads patches of 500 KB: a manifest in one string, as most large ones are, and many small values.
func BenchmarkSummarize(b *testing.B) {
	for name, text := range map[string]string{
		"manifest": "cluster:\n  inlineManifests:\n    - name: cni\n      contents: |\n" + strings.Repeat("        some: line of YAML\n", 18500),
		"values":   "machine:\n  certSANs:\n" + strings.Repeat("    - a.host.example.net\n", 20000),
	} {
		b.Run(name, func(b *testing.B) {
			data := []byte(text + "---\nkind: KubeSpanConfig\nenabled: true\n")

			b.ReportAllocs()

			for b.Loop() {
				require.Equal(b, talosconfig.On, talosconfig.Summarize(data).Enabled)
			}
		})
	}
}
