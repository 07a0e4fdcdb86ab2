// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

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
