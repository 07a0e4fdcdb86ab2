// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
)

func TestABackendMovesOnlyOnAnAnswer(t *testing.T) {
	t.Parallel()

	const held = "192.0.2.1"

	answers := map[string]dns.Answer{
		"pending": {Pending: true},
		"failing": {Failure: "the DNS server failed or did not answer"},
		"unknown": {Failure: dns.NoSuchHost},
		"moved":   {Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}},
	}
	svc := &corev1.Service{Spec: corev1.ServiceSpec{IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}, Ports: []corev1.ServicePort{{}}}}

	for _, test := range []struct {
		want  string
		hosts []config.Host
	}{
		{held, []config.Host{"pending", "192.0.2.3"}},
		{held, []config.Host{"failing", "moved"}},
		{held, []config.Host{"unknown"}},
		{"192.0.2.2", []config.Host{"unknown", "moved"}},
		{"192.0.2.2", []config.Host{"moved", "failing"}},
		{"192.0.2.3", []config.Host{"192.0.2.3", "pending"}},
	} {
		found, _ := service.BackendSlices(svc, test.hosts, []netip.Addr{netip.MustParseAddr(held)}, func(name string) dns.Answer { return answers[name] })

		require.Len(t, found, 1, test.hosts)
		assert.Equal(t, []string{test.want}, found[0].Endpoints[0].Addresses, test.hosts)
	}
}
