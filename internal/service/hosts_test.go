// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAnIPv6AddressStandsUntilDNSDeniesIt(t *testing.T) {
	t.Parallel()

	const v4, moved, v6 = "203.0.113.1", "203.0.113.2", "2001:db8::1"

	for name, test := range map[string]struct {
		reason     resources.Reason
		held, want []string
		answer     dns.Answer
	}{
		"AAAA fails after a restart": {resources.ReasonHostNotResolved, []string{v4, v6}, []string{v4, v6}, dns.Answer{Addresses: addrs(v4), IPv6Unknown: true}},
		"and A has moved":            {resources.ReasonHostNotResolved, []string{v4, v6}, []string{moved, v6}, dns.Answer{Addresses: addrs(moved), IPv6Unknown: true}},
		"it never had one":           {"", []string{v4}, []string{v4}, dns.Answer{Addresses: addrs(v4), IPv6Unknown: true}},
		"the record is gone":         {"", []string{v4, v6}, []string{v4}, dns.Answer{Addresses: addrs(v4)}},
	} {
		got, problem := service.ResolveAll([]string{"vpn.example.com"}, addrs(test.held...), func(string) dns.Answer { return test.answer })

		assert.Equal(t, addrs(test.want...), got, name)
		assert.Equal(t, test.reason, problem.Reason, name)
	}
}
