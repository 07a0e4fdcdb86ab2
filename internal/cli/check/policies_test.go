// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichPoliciesDeny(t *testing.T) {
	t.Parallel()

	const isolates = "policyTypes: [Ingress]\n"

	for spec, denies := range map[string]bool{
		isolates:                true,
		"policyTypes: [Egress]": false,

		isolates + "podSelector: {matchLabels: {app: vm}}":  true,
		isolates + "podSelector: {matchLabels: {app: web}}": false,

		isolates + "ingress: [{}]":                                                      false,
		isolates + "ingress: [{ports: [{protocol: UDP}]}]":                              false,
		isolates + "ingress: [{ports: [{protocol: UDP, port: 51820}]}]":                 false,
		isolates + "ingress: [{ports: [{protocol: UDP, port: 50000, endPort: 52000}]}]": false,
		isolates + "ingress: [{from: [{ipBlock: {cidr: 192.0.2.0/24}}]}]":               false,
		isolates + "ingress: [{ports: [{protocol: TCP, port: 51820}]}]":                 true,
		isolates + "ingress: [{ports: [{protocol: UDP, port: 52000}]}]":                 true,
		isolates + "ingress: [{ports: [{protocol: UDP, port: dns}]}]":                   true,
		isolates + "ingress: [{from: [{namespaceSelector: {}}]}]":                       true,
	} {
		policy := &networkingv1.NetworkPolicy{}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
		assert.Equal(t, denies, len(denyingPolicies([]*networkingv1.NetworkPolicy{policy}, map[string]string{"app": "vm"})) > 0, spec)
	}
}
